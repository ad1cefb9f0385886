"""The base class of models."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from xnmt_like.autobatch import batch_map
from xnmt_like.data.corpus import Corpus
from xnmt_like.data.reader import Reader

Loss = Tensor | Mapping[str, Tensor]
"""One loss, or named parts that are added up for training and logged each under its name."""


class Model(nn.Module):
    """A module that owns its readers, and whose `forward` gives the loss of one example.

    An example is an item of `src_reader`, or a `Pair` of items if the model also has a `trg_reader`. Define `forward`
    to train, `generate` to predict, and `reference` to be scored on a file that holds its own answers.
    """

    src_reader: Reader[Any]
    trg_reader: Reader[Any] | None = None

    def forward(self, example: Any) -> Loss:
        raise NotImplementedError(f"{type(self).__name__} must define forward(example), the loss of one example.")

    def batch_loss(self, examples: Sequence[Any]) -> Loss:
        """The sum of the examples' losses. Override it to batch by hand."""
        return sum_losses([self(example) for example in examples])

    def count_targets(self, example: Any) -> int:
        """How many predictions the example's loss adds up, such as target tokens. Logged losses are per target."""
        return 1

    def generate(self, source: Any) -> Any:
        """The prediction for one item of `src_reader`. Its `str` is the line of output."""
        raise NotImplementedError(f"{type(self).__name__} must define generate(source) to predict.")

    def generate_batch(self, sources: Sequence[Any]) -> list[str]:
        """A line of output for each source. It is called in evaluation mode, without gradients."""
        outputs = batch_map(self.generate, sources)
        return [str(output.tolist() if isinstance(output, Tensor) else output) for output in outputs]

    def reference(self, source: Any) -> Any:
        """The right answer that an item of `src_reader` carries, in the form that `generate` gives."""
        raise NotImplementedError(f"{type(self).__name__} must define reference(source) to be scored without ref_file.")

    def read_corpus(self, src_file: str | os.PathLike[str], trg_file: str | os.PathLike[str] | None = None) -> Corpus:
        return Corpus.read(self.src_reader, src_file, self.trg_reader, trg_file)

    def predict(self, lines: Iterable[str]) -> list[str]:
        """A line of output for each line of input. A blank line gives a blank line."""
        raise NotImplementedError


def sum_losses(losses: Sequence[Loss]) -> Loss:
    """Adds up the losses of several examples, part by part, in float32."""
    if isinstance(losses[0], Tensor):
        return _sum([loss for loss in losses if isinstance(loss, Tensor)])
    parts: dict[str, list[Tensor]] = {}
    for loss in losses:
        for name, part in named_losses(loss).items():
            parts.setdefault(name, []).append(part)
    return {name: _sum(values) for name, values in parts.items()}


def named_losses(loss: Loss) -> Mapping[str, Tensor]:
    return {"loss": loss} if isinstance(loss, Tensor) else loss


def _sum(losses: Sequence[Tensor]) -> Tensor:
    return torch.stack([loss if loss.dim() == 0 else loss.sum() for loss in losses]).float().sum()
