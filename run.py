"""Runs xnmt_like from a checkout: `python run.py recipes/quickstart.yaml`."""

import sys

from xnmt_like.cli import main

if __name__ == "__main__":
    sys.exit(main())
