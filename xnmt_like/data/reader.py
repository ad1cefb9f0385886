"""The base class of readers."""

import os
from collections.abc import Sequence, Sized
from typing import Generic, TypeVar

import numpy as np

from xnmt_like.files.errors import InputError
from xnmt_like.files.text import read_lines

Item = TypeVar("Item")


class Reader(Generic[Item]):
    """Turns a file into items of any kind.

    Define `parse` if the file holds one item a line, and `read` otherwise.
    """

    def parse(self, line: str) -> Item:
        """The item on one line. A `ValueError` is reported with the file and the line number."""
        raise NotImplementedError(f"{type(self).__name__} must define parse(line) or read(path).")

    def read(self, path: str | os.PathLike[str]) -> Sequence[Item]:
        items = []
        for number, line in enumerate(read_lines(path), start=1):
            try:
                items.append(self.parse(line))
            except ValueError as error:
                raise InputError(str(error), path, number) from error
        return items

    def fill_vocabs(self, path: str | os.PathLike[str]) -> None:
        """Shown each training file before the model is built. A reader with a `Vocab` calls its `count` here."""

    def lengths(self, items: Sequence[Item]) -> np.ndarray:
        """Each item's size, by which batchers sort and length limits apply. An item of size 0 is empty."""
        return np.array([len(item) if isinstance(item, Sized) else 1 for item in items], dtype=np.int64)
