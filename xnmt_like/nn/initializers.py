"""How parameters get their first values."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from xnmt_like.config import DefaultRef, register


class Initializer:
    """Gives a parameter its first values. Define `draw`."""

    def draw(self, shape: tuple[int, ...], fan_in: int, fan_out: int) -> Tensor:
        """Values of this shape, for a map from `fan_in` inputs to `fan_out` outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(shape, fan_in, fan_out).")


@register
class GlorotInitializer(Initializer):
    """Uniform in ±gain·√(6 / (inputs + outputs)), after Glorot and Bengio (2010).

    Args:
        gain: Scales the range.
    """

    def __init__(self, *, gain: Annotated[float, Field(gt=0)] = 1.0) -> None:
        self.gain = gain

    def draw(self, shape: tuple[int, ...], fan_in: int, fan_out: int) -> Tensor:
        bound = self.gain * math.sqrt(6 / (fan_in + fan_out))
        return torch.empty(shape).uniform_(-bound, bound)


@register
class ZeroInitializer(Initializer):
    """All zeros."""

    def draw(self, shape: tuple[int, ...], fan_in: int, fan_out: int) -> Tensor:
        return torch.zeros(shape)


ParamInit = Annotated[Initializer | None, DefaultRef("exp_global.param_init")]
BiasInit = Annotated[Initializer | None, DefaultRef("exp_global.bias_init")]


def new_weight(init: Initializer | None, rows: int, columns: int, fans: tuple[int, int] | None = None) -> nn.Parameter:
    """A matrix that maps `columns` inputs to `rows` outputs, unless `fans` counts them differently."""
    return nn.Parameter((init or GlorotInitializer()).draw((rows, columns), *(fans or (columns, rows))))


def new_bias(init: Initializer | None, size: int) -> nn.Parameter:
    return nn.Parameter((init or ZeroInitializer()).draw((size,), size, size))
