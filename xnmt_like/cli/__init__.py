"""The command line: arguments, terminal output and exit codes."""

from xnmt_like.cli.main import main

__all__ = ["main"]
