"""A model and a training regimen of one's own, for plugin.yaml."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xnmt_like import LayerDim, Model, Pair, PlainTextReader, SimpleTrainingRegimen, register


@register
class FirstSoundGuesser(Model):
    """Guesses a word's first phoneme from its first letters. It is written for one word.

    Args:
        letters: How many letters it looks at.
    """

    def __init__(
        self, *, src_reader: PlainTextReader, trg_reader: PlainTextReader, letters: int = 3, dim: LayerDim = 64
    ) -> None:
        super().__init__()
        self.src_reader, self.trg_reader, self.letters = src_reader, trg_reader, letters
        self.embed = nn.Embedding(len(src_reader.vocab), dim)
        self.cell = nn.GRUCell(dim, dim)
        self.output = nn.Linear(dim, len(trg_reader.vocab))

    def logits(self, word: np.ndarray) -> Tensor:
        state = None
        for letter in reversed(word[: self.letters].tolist()):
            state = self.cell(self.embed(torch.tensor(letter, device=self.device)), state)
        return self.output(state)  # (phonemes,)

    def forward(self, example: Pair) -> Tensor:
        first_sound = torch.tensor(example.trg[0], device=self.device)
        return nn.functional.cross_entropy(self.logits(example.src), first_sound)

    def generate(self, source: np.ndarray) -> str:
        return self.trg_reader.format([int(self.logits(source).argmax())])


@register
class NoisyRegimen(SimpleTrainingRegimen):
    """Adds noise to the gradients (Neelakantan et al., 2015).

    Args:
        sigma: The noise's standard deviation.
    """

    def __init__(self, *, sigma: float = 0.01, **options: Any) -> None:
        super().__init__(**options)
        self.sigma = sigma

    def update(self) -> None:
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad += self.sigma * torch.randn_like(parameter)
        super().update()
