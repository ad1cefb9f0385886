"""Deciding between two classes by one score."""

from typing import Annotated

from torch import Tensor
from torch.nn import functional

from xnmt_like.config import DefaultComponent, LayerDim, register
from xnmt_like.data.vocab import Vocab
from xnmt_like.files.errors import OptionError
from xnmt_like.nn.initializers import BiasInit, ParamInit
from xnmt_like.nn.losses import ElementwiseLoss, SigmoidBinaryCrossEntropyLoss
from xnmt_like.nn.scorers import Scorer
from xnmt_like.nn.transforms import Linear


@register
class BinaryScorer(Scorer):
    """A linear layer with one output: above 0 it chooses the second of two classes. The logits are 0 and that score.

    Args:
        input_dim: The size of the vectors that it scores.
        loss: A loss for yes or no. It gets the labels in its own format.
        vocab: The two labels. A model hands down its own.
        param_init: Draws the weights.
        bias_init: Draws the bias.
    """

    vocab_size = 2

    def __init__(
        self,
        *,
        input_dim: LayerDim = 512,
        loss: Annotated[ElementwiseLoss | None, DefaultComponent(SigmoidBinaryCrossEntropyLoss)] = None,
        vocab: Vocab | None = None,
        param_init: ParamInit = None,
        bias_init: BiasInit = None,
    ) -> None:
        super().__init__()
        if vocab is not None and len(vocab) != 2:
            raise OptionError(
                "", f"!BinaryScorer decides between two labels, but there are {len(vocab)}. Use !Softmax."
            )
        self.input_dim, self.loss = input_dim, loss or SigmoidBinaryCrossEntropyLoss()
        self.loss.require_decisions()
        self.output_projector = Linear(input_dim=input_dim, output_dim=1, param_init=param_init, bias_init=bias_init)

    def logits(self, features: Tensor) -> Tensor:
        return functional.pad(self.output_projector(features), (1, 0))

    def losses_from_logits(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.loss.of_decisions(logits[:, 1], targets)
