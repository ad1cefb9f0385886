"""Putting users' text into Markdown."""

import re


def escape_markdown(text: str) -> str:
    """The text on one line, such that a table's cell shows it as it is."""
    # An underscore inside a word is no emphasis, and option names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))
