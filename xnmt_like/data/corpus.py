"""The examples of one file, or of a pair of parallel files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xnmt_like.data.reader import Reader
from xnmt_like.files.errors import InputError


class Pair(NamedTuple):
    """An example of a model that has a target reader."""

    src: Any
    trg: Any


@dataclass(frozen=True)
class Corpus:
    """Examples by position: `Pair`s if there are targets, else the source reader's items as they are."""

    sources: Sequence[Any]
    targets: Sequence[Any] | None
    rows: np.ndarray  # (examples,) where each example stands among the items of its file
    src_lengths: np.ndarray  # (examples,)
    trg_lengths: np.ndarray  # (examples,) zeros if there are no targets

    @classmethod
    def read(
        cls,
        src_reader: Reader[Any],
        src_file: str | os.PathLike[str],
        trg_reader: Reader[Any] | None = None,
        trg_file: str | os.PathLike[str] | None = None,
    ) -> "Corpus":
        sources = src_reader.read(src_file)
        rows, src_lengths = np.arange(len(sources)), src_reader.lengths(sources)
        if trg_reader is None or trg_file is None:
            return cls(sources, None, rows, src_lengths, np.zeros_like(src_lengths))
        targets = trg_reader.read(trg_file)
        if len(sources) != len(targets):
            raise InputError(
                f"has {len(sources)} lines, but {trg_file} has {len(targets)}. Parallel files must match line by line.",
                src_file,
            )
        return cls(sources, targets, rows, src_lengths, trg_reader.lengths(targets))

    def select(self, kept: np.ndarray | slice) -> "Corpus":
        """The examples that a mask, an array of positions or a slice picks."""
        return replace(
            self, rows=self.rows[kept], src_lengths=self.src_lengths[kept], trg_lengths=self.trg_lengths[kept]
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Any:
        row = int(self.rows[position])
        return self.sources[row] if self.targets is None else Pair(self.sources[row], self.targets[row])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))
