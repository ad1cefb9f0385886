"""Recurrent cells whose inputs and states are grids of channels, and whose products are convolutions."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from xnmt_like.config import Count, register
from xnmt_like.files.errors import OptionError
from xnmt_like.nn.cells import RecurrentCell, Shape
from xnmt_like.nn.initializers import BiasInit, Initializer, ParamInit, new_bias, new_kernel
from xnmt_like.nn.transforms import ACTIVATIONS, Activation

_Pad = Annotated[int, Field(ge=0)]


class _ConvCell(RecurrentCell):
    """
    Args:
        input_shape: The channels of one input, and then its size in each dimension.
        hidden_channels: The channels of the states and outputs.
        i2h_kernel: The size of the input's kernel: one number, or one for each dimension, as in the next four options.
        h2h_kernel: The size of the state's kernel. It must be odd, so that padding keeps the state's shape.
        i2h_pad: The zeros on both sides of the input. The state has the size that this convolution gives.
        i2h_dilate: The distance between the taps of the input's kernel.
        h2h_dilate: The distance between the taps of the state's kernel.
        activation: The function in the place of the usual tanh.
        param_init: Draws the kernels.
        bias_init: Draws the biases.
    """

    dimensions: ClassVar[int]
    gates: ClassVar[int]

    def __init__(
        self,
        input_shape: Sequence[Count],
        hidden_channels: Count,
        i2h_kernel: Count | Sequence[Count],
        h2h_kernel: Count | Sequence[Count],
        i2h_pad: _Pad | Sequence[_Pad] = 0,
        i2h_dilate: Count | Sequence[Count] = 1,
        h2h_dilate: Count | Sequence[Count] = 1,
        *,
        activation: Activation = "tanh",
        param_init: ParamInit = None,
        bias_init: BiasInit = None,
    ) -> None:
        super().__init__()
        if len(input_shape) != 1 + self.dimensions:
            message = f"input_shape must be the channels and {self.dimensions} more sizes, not {list(input_shape)}."
            raise OptionError("input_shape", message)
        if activation not in ACTIVATIONS:
            raise OptionError("activation", f"activation is {activation!r}. Choose from: {', '.join(ACTIVATIONS)}.")
        i2h_kernel, h2h_kernel = self._each("i2h_kernel", i2h_kernel), self._each("h2h_kernel", h2h_kernel)
        self.i2h_dilate, self.h2h_dilate = self._each("i2h_dilate", i2h_dilate), self._each("h2h_dilate", h2h_dilate)
        if not all(size % 2 for size in h2h_kernel):
            raise OptionError("h2h_kernel", f"h2h_kernel is {list(h2h_kernel)}, but must be odd in every dimension.")
        self.i2h_pad, self.activation = self._each("i2h_pad", i2h_pad), activation
        self.h2h_pad = tuple(gap * (size // 2) for size, gap in zip(h2h_kernel, self.h2h_dilate, strict=True))
        sizes = zip(input_shape[1:], self.i2h_pad, self.i2h_dilate, i2h_kernel, strict=True)
        grid = [size + 2 * pad - gap * (kernel - 1) for size, pad, gap, kernel in sizes]
        if min(grid) < 1:
            raise OptionError("i2h_kernel", "i2h_kernel reaches beyond the input. Make it smaller, or raise i2h_pad.")
        self.input_shape, self.state_shapes = tuple(input_shape), ((hidden_channels, *grid),) * (1 + self.memory_state)
        self.i2h_weight = self._new_kernel(param_init, hidden_channels, input_shape[0], i2h_kernel)
        self.h2h_weight = self._new_kernel(param_init, hidden_channels, hidden_channels, h2h_kernel)
        self.i2h_bias = new_bias(bias_init, self.gates * hidden_channels)
        self.h2h_bias = new_bias(bias_init, self.gates * hidden_channels)

    def _convolved(self, inputs: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """The input's and the state's part of the gates, each (batch, gates * hidden_channels, *grid)."""
        # Without this, the gates of an input that lacks the batch axis would be cut along the wrong axis.
        if tuple(inputs.shape[1:]) != self.input_shape:
            raise ValueError(f"inputs must be a batch of {self.input_shape}, but have the shape {tuple(inputs.shape)}.")
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[self.dimensions - 1]
        return (
            convolve(inputs, self.i2h_weight, self.i2h_bias, padding=self.i2h_pad, dilation=self.i2h_dilate),
            convolve(h, self.h2h_weight, self.h2h_bias, padding=self.h2h_pad, dilation=self.h2h_dilate),
        )

    def _each(self, option: str, given: int | Sequence[int]) -> Shape:
        sizes = (given,) * self.dimensions if isinstance(given, int) else tuple(given)
        if len(sizes) != self.dimensions:
            raise OptionError(
                option, f"{option} must be one number, or a list of {self.dimensions}, not {list(sizes)}."
            )
        return sizes

    def _new_kernel(self, init: Initializer | None, outputs: int, inputs: int, kernel: Shape) -> nn.Parameter:
        shape, taps = (self.gates * outputs, inputs, *kernel), math.prod(kernel)
        return new_kernel(init, shape, fans=(inputs * taps, outputs * taps))


class _ConvRNNCell(_ConvCell):
    gates = 1

    def forward(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        h = ACTIVATIONS[self.activation](torch.add(*self._convolved(inputs, *states)))
        return h, [h]


class _ConvLSTMCell(_ConvCell):
    """The channels of the gates are in Gluon's order: input, forget, candidate, output."""

    gates, memory_state = 4, 1

    def forward(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (h, c), activation = states, ACTIVATIONS[self.activation]
        write, keep, candidate, read = torch.add(*self._convolved(inputs, h)).chunk(4, dim=1)
        c = keep.sigmoid() * c + write.sigmoid() * activation(candidate)
        h = read.sigmoid() * activation(c)
        return h, [h, c]


class _ConvGRUCell(_ConvCell):
    """The channels of the gates are in Gluon's order: reset, update, candidate."""

    gates = 3

    def forward(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (h,) = states
        from_input, from_state = (part.chunk(3, dim=1) for part in self._convolved(inputs, h))
        reset, keep = (from_input[0] + from_state[0]).sigmoid(), (from_input[1] + from_state[1]).sigmoid()
        candidate = ACTIVATIONS[self.activation](from_input[2] + reset * from_state[2])
        h = (1 - keep) * candidate + keep * h
        return h, [h]


@register
class Conv1DRNNCell(_ConvRNNCell):
    """A convolutional plain RNN cell for inputs (batch, channels, width)."""

    dimensions = 1


@register
class Conv2DRNNCell(_ConvRNNCell):
    """A convolutional plain RNN cell for inputs (batch, channels, height, width)."""

    dimensions = 2


@register
class Conv3DRNNCell(_ConvRNNCell):
    """A convolutional plain RNN cell for inputs (batch, channels, depth, height, width)."""

    dimensions = 3


@register
class Conv1DLSTMCell(_ConvLSTMCell):
    """A convolutional LSTM cell (Shi et al., 2015) for inputs (batch, channels, width)."""

    dimensions = 1


@register
class Conv2DLSTMCell(_ConvLSTMCell):
    """A convolutional LSTM cell (Shi et al., 2015) for inputs (batch, channels, height, width)."""

    dimensions = 2


@register
class Conv3DLSTMCell(_ConvLSTMCell):
    """A convolutional LSTM cell (Shi et al., 2015) for inputs (batch, channels, depth, height, width)."""

    dimensions = 3


@register
class Conv1DGRUCell(_ConvGRUCell):
    """A convolutional GRU cell for inputs (batch, channels, width)."""

    dimensions = 1


@register
class Conv2DGRUCell(_ConvGRUCell):
    """A convolutional GRU cell for inputs (batch, channels, height, width)."""

    dimensions = 2


@register
class Conv3DGRUCell(_ConvGRUCell):
    """A convolutional GRU cell for inputs (batch, channels, depth, height, width)."""

    dimensions = 3
