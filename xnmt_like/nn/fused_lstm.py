"""PyTorch's own LSTM as a sequence layer."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from xnmt_like.autobatch import Ragged, batched_form
from xnmt_like.config import Count, Dropout, LayerDim, register
from xnmt_like.nn.batches import Packing
from xnmt_like.nn.initializers import BiasInit, ParamInit, draw_recurrent_parameters
from xnmt_like.nn.sizes import size_per_direction
from xnmt_like.nn.transducers import BatchedSeqTransducer


@register
class CudnnLSTMSeqTransducer(BatchedSeqTransducer):
    """`torch.nn.LSTM`, which cuDNN runs on a GPU. It also runs on a CPU. Its final states have c = h.

    Args:
        layers: How many LSTMs are stacked.
        bidirectional: Read in both directions, each with half of `hidden_dim`. Outputs are [forward; backward].
        input_dim: The size of the input vectors.
        hidden_dim: The size of the outputs.
        vert_dropout: In training, the share that is dropped between layers. A single layer has no dropout.
        param_init: Draws the weights.
        bias_init: Draws the biases.
    """

    def __init__(
        self,
        *,
        layers: Count = 1,
        bidirectional: bool = False,
        input_dim: LayerDim = 512,
        hidden_dim: LayerDim = 512,
        vert_dropout: Dropout = 0.3,
        param_init: ParamInit = None,
        bias_init: BiasInit = None,
    ) -> None:
        super().__init__()
        self.input_dim, self.hidden_dim, self.num_layers = input_dim, hidden_dim, layers
        self.reads_ahead = bidirectional
        units = size_per_direction("hidden_dim", hidden_dim) if bidirectional else hidden_dim
        self.lstm = nn.LSTM(
            input_dim, units, layers, dropout=vert_dropout if layers > 1 else 0.0, bidirectional=bidirectional
        )
        draw_recurrent_parameters(self.lstm, units, param_init, bias_init)

    @batched_form(ragged=("inputs",), lengths_like=("inputs", None, None))
    def forward_batch(self, inputs: Ragged) -> tuple[Ragged, Tensor, Tensor]:
        packing = Packing(inputs)
        outputs, (h, _) = self.lstm(PackedSequence(packing.pack(inputs.data), torch.tensor(packing.step_sizes)))
        # (layers * directions, sequences, units), longest first -> (sequences, layers, hidden_dim)
        h = h.transpose(0, 1).reshape(-1, self.num_layers, self.hidden_dim).index_select(0, packing.order.argsort())
        return inputs.with_data(packing.unpack(outputs.data)), h, h
