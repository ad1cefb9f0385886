"""Sequences of different lengths in one tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Ragged:
    """Sequences of different lengths, concatenated along dimension 0 with no padding."""

    __slots__ = ("data", "lengths")

    def __init__(self, data: Tensor, lengths: Sequence[int]) -> None:
        self.data = data  # (sum of lengths, ...)
        self.lengths: tuple[int, ...] = tuple(lengths)
        if sum(self.lengths) != data.shape[0]:
            raise ValueError(f"The lengths add up to {sum(self.lengths)}, but the data has {data.shape[0]} rows.")

    @classmethod
    def of(cls, sequences: Sequence[Tensor]) -> "Ragged":
        """Concatenate tensors that differ only in dimension 0."""
        data = sequences[0] if len(sequences) == 1 else torch.cat(list(sequences))
        return cls(data, [sequence.shape[0] for sequence in sequences])

    def unbind(self) -> tuple[Tensor, ...]:
        """The sequences one by one, as views of `data`."""
        return tuple(self.data.split(list(self.lengths)))

    def with_data(self, data: Tensor) -> "Ragged":
        """The same lengths over other rows, such as the result of a layer that treats each row alone."""
        return Ragged(data, self.lengths)

    def __repr__(self) -> str:
        return f"Ragged(shape={tuple(self.data.shape)}, lengths={self.lengths})"
