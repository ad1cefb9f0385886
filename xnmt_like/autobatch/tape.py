"""The log that recording writes and running reads."""

from typing import Any

import torch

from xnmt_like.autobatch.signatures import INT, Signature, Slot

CONSTANT = Signature(torch.as_tensor, (), {}, (), False, None)
"""Logged for a value that is known already, so that every value comes from a call."""
CONSTANT.set_outputs([INT], Slot(0))


class Tape:
    """Calls in the order they were made. Values are numbered in that order, so outputs need no log of their own."""

    __slots__ = ("calls", "constants", "operands")

    def __init__(self) -> None:
        self.calls: list[Signature] = []
        self.operands: list[int] = []  # the values that the calls take, one call after another
        self.constants: dict[int, Any] = {}  # a tensor or a number for each value that comes from CONSTANT
