"""Naming the functions that users give as options."""

from typing import Any


def name_of(function: Any) -> str:
    """What to call a function, a `partial` of one or a callable object in logs."""
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__))
