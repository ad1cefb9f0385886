import re

import pytest
import torch
from support.experiments import ROOT
from torch.nn.attention import SDPBackend, sdpa_kernel

import xnmt_like as x


def test_the_examples_of_the_page_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/from-mxnet.md").read_text(), re.DOTALL)
    assert len(blocks) == 3
    exec("\n".join(blocks), {})


def test_our_kernels_refuse_second_derivatives():
    inputs = torch.randn(3, 4, requires_grad=True)
    for layer, arguments in (
        (x.BiLSTMSeqTransducer(input_dim=4, hidden_dim=4), [inputs]),
        (x.Softmax(input_dim=4, vocab_size=5), [inputs, torch.arange(3)]),
    ):
        result = layer(*arguments)
        with pytest.raises(RuntimeError, match="no second derivatives"):
            loss = result[0].sum() if isinstance(result, tuple) else result
            torch.autograd.grad(loss, list(layer.parameters()), create_graph=True)


@pytest.mark.parametrize("layer", ["BiGRUSeqTransducer", "CudnnLSTMSeqTransducer", "TransformerEncoder"])
def test_the_layers_offered_instead_have_them(layer):
    torch.manual_seed(0)
    sizes = {"input_dim": 4} if layer == "TransformerEncoder" else {"input_dim": 4, "hidden_dim": 4}
    encoder = getattr(x, layer)(**sizes).double().eval()
    with sdpa_kernel(SDPBackend.MATH):
        inputs = torch.randn(2, 4, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradgradcheck(lambda rows: encoder(rows)[0], inputs)
