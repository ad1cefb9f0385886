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

    def draw_table(self, rows: int, columns: int, fan: int) -> Tensor:
        """A table with a vector for each word or position. Its layer counts `fan` inputs and outputs."""
        return self.draw((rows, columns), fan, fan)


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
class LeCunUniformInitializer(Initializer):
    """Uniform in ±scale·√(3 / inputs), after LeCun et al. (1998). A word table has an input for each word.

    Args:
        scale: Scales the range.
    """

    def __init__(self, *, scale: Annotated[float, Field(gt=0)] = 1.0) -> None:
        self.scale = scale

    def draw(self, shape: tuple[int, ...], fan_in: int, fan_out: int) -> Tensor:
        bound = self.scale * math.sqrt(3 / fan_in)
        return torch.empty(shape).uniform_(-bound, bound)

    def draw_table(self, rows: int, columns: int, fan: int) -> Tensor:
        return self.draw((rows, columns), rows, columns)


@register
class ZeroInitializer(Initializer):
    """All zeros."""

    def draw(self, shape: tuple[int, ...], fan_in: int, fan_out: int) -> Tensor:
        return torch.zeros(shape)


ParamInit = Annotated[Initializer | None, DefaultRef("exp_global.param_init")]
BiasInit = Annotated[Initializer | None, DefaultRef("exp_global.bias_init")]


def new_weight(init: Initializer | None, rows: int, columns: int, fans: tuple[int, int] | None = None) -> nn.Parameter:
    """A matrix that maps `columns` inputs to `rows` outputs, unless `fans` counts them differently."""
    return new_kernel(init, (rows, columns), fans or (columns, rows))


def new_kernel(init: Initializer | None, shape: tuple[int, ...], fans: tuple[int, int]) -> nn.Parameter:
    init = init or GlorotInitializer()
    return _drawn_by(init, init.draw(shape, *fans))


def new_table(init: Initializer | None, rows: int, columns: int, fan: int) -> nn.Parameter:
    init = init or GlorotInitializer()
    return _drawn_by(init, init.draw_table(rows, columns, fan))


def new_bias(init: Initializer | None, size: int) -> nn.Parameter:
    init = init or ZeroInitializer()
    return _drawn_by(init, init.draw((size,), size, size))


@torch.no_grad()
def draw_recurrent_parameters(
    layer: nn.Module, units: int, param_init: Initializer | None, bias_init: Initializer | None
) -> None:
    """Draws the parameters of a recurrent layer of PyTorch's anew, each gate's as a matrix of its own."""
    for parameter in layer.parameters():
        if parameter.dim() == 1:
            drawn = new_bias(bias_init, len(parameter))
        else:
            rows, width = parameter.shape
            drawn = new_weight(param_init, rows, width, fans=(width, units))
        parameter.copy_(drawn)
        note_initializer(parameter, str(initializer_of(drawn)))


def initializer_of(parameter: Tensor) -> str | None:
    """The initializer that drew the parameter when its layer was built, with its settings, if one of ours did."""
    return getattr(parameter, "drawn_by", None)


def note_initializer(parameter: nn.Parameter, description: str) -> nn.Parameter:
    vars(parameter)["drawn_by"] = description
    return parameter


def _drawn_by(init: Initializer, values: Tensor) -> nn.Parameter:
    settings = [f"{name}={value}" for name, value in vars(init).items() if isinstance(value, int | float)]
    return note_initializer(nn.Parameter(values), f"{type(init).__name__}({', '.join(settings)})")
