"""Optimizers by name, and master weights."""

import pytest
import torch
from torch import nn

from xnmt_like.optim.ftrl import Ftrl
from xnmt_like.optim.sparse import row_gradient
from xnmt_like.optim.torch_trainer import TorchTrainer
from xnmt_like.optim.trainers import AdamTrainer, SimpleSGDTrainer

NAMES = [name for name in torch.optim.__all__ if name[0].isupper() and name not in ("Optimizer", "LBFGS")]
WHOLE_TABLE = ("Adafactor", "Muon", "Rprop")


def table(sparse=True, dtype=torch.float32):
    return nn.Embedding.from_pretrained(torch.arange(1.0, 13).view(4, 3).to(dtype) / 8, freeze=False, sparse=sparse)


def update(module, optimizer, ids):
    module(torch.tensor(ids, dtype=torch.int64)).float().square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize("name", NAMES)
def test_a_named_optimizer_makes_torchs_updates_from_sparse_gradients(name):
    ours, theirs = table(), table(sparse=name == "SparseAdam")
    trainer = TorchTrainer(optimizer=name, lazy_update=name not in WHOLE_TABLE)
    trainer.bind(ours.parameters())
    optimizer = getattr(torch.optim, name)(theirs.parameters())
    for _ in range(3):
        update(ours, trainer, [3, 0, 1, 2, 3])
        update(theirs, optimizer, [3, 0, 1, 2, 3])
    torch.testing.assert_close(ours.weight, theirs.weight, rtol=1e-6, atol=0)
    assert not torch.equal(ours.weight, table().weight)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in WHOLE_TABLE])
def test_a_named_optimizer_is_lazy(name):
    module, trainer = table(), TorchTrainer(optimizer=name, lr=0.1)
    trainer.bind(module.parameters())
    update(module, trainer, [])
    update(module, trainer, [0, 1])
    before = module.weight.clone()
    update(module, trainer, [1, 3])
    assert (module.weight != before).any(1).tolist() == [False, True, False, True]


def test_adagrad_restarts_from_its_initial_accumulator():
    module, trainer = table(), TorchTrainer(optimizer="Adagrad", optimizer_options={"initial_accumulator_value": 2})
    trainer.bind(module.parameters())
    update(module, trainer, [0])
    trainer.restart()
    update(module, trainer, [1])
    assert trainer.optimizer.state[module.weight]["sum"][0].tolist() == [2, 2, 2]


def test_a_gradient_of_single_elements_becomes_rows():
    weight = torch.ones(4, 2, requires_grad=True)
    weight.gather(0, torch.tensor([[3, 1], [3, 3]]), sparse_grad=True).sum().backward()
    gradient = row_gradient(weight)
    assert (gradient.indices().tolist(), gradient.values().tolist()) == ([[1, 3]], [[0, 1], [2, 1]])


def test_ftrl_waits_while_a_warm_up_holds_the_rate_at_zero():
    module, trainer = table(), Ftrl(learning_rate=0)
    trainer.bind(module.parameters())
    update(module, trainer, [0])
    assert torch.equal(module.weight, table().weight)


def test_eps_hat_goes_by_each_parameters_own_count_of_steps():
    early, late = table(), table()
    trainer = AdamTrainer(alpha=0.1, eps=0.1, eps_hat=True)
    trainer.bind([early.weight, late.weight])
    update(early, trainer, [0])
    update(late, trainer, [0])
    assert torch.equal(early.weight, late.weight)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_masters_add_up_steps_that_half_precision_loses(dtype, sparse):
    weights = {}
    for multi_precision in (False, True):
        module, trainer = table(sparse, dtype), SimpleSGDTrainer(e0=1e-4, multi_precision=multi_precision)
        trainer.bind(module.parameters())
        for _ in range(100):
            update(module, trainer, [3])
        weights[multi_precision] = module.weight.detach()
    expected = table().weight.detach() * torch.tensor([[1], [1], [1], [(1 - 2e-4) ** 100]])
    torch.testing.assert_close(weights[True], expected.to(dtype))
    assert not torch.equal(weights[True], weights[False])
    assert torch.equal(weights[False][3, 1:], table(dtype=dtype).weight[3, 1:])
