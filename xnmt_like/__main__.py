"""`python -m xnmt_like` is the same program as `xnmt-like`."""

import sys

from xnmt_like.cli import main

sys.exit(main())
