import copy
import math

import pytest
import torch
from torch import nn

from xnmt_like.optim.base import Trainer
from xnmt_like.optim.trainers import AdamTrainer, AdamWTrainer, SimpleSGDTrainer

PAIRS = {
    "sgd": (lambda: SimpleSGDTrainer(), lambda each: torch.optim.SGD(each, lr=0.1)),
    "momentum": (
        lambda: SimpleSGDTrainer(e0=0.2, momentum=0.9, weight_decay=0.1),
        lambda each: torch.optim.SGD(each, lr=0.2, momentum=0.9, weight_decay=0.1),
    ),
    "adam": (
        lambda: AdamTrainer(alpha=0.1, beta_1=0.8, beta_2=0.9, eps=1e-3, weight_decay=0.1),
        lambda each: torch.optim.Adam(each, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    ),
    "adamw": (lambda: AdamWTrainer(alpha=0.1), lambda each: torch.optim.AdamW(each, lr=0.1)),
}


def network(sparse):
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(5, 3, sparse=sparse), nn.Linear(3, 2))


def bound(kind, sparse):
    model, trainer = network(sparse), PAIRS[kind][0]()
    trainer.bind(model.parameters())
    return model, trainer


def backward(model, ids):
    (10 * model(torch.tensor(ids)).square().sum()).backward()


def update(model, trainer, ids):
    backward(model, ids)
    norm = trainer.clip()
    trainer.step()
    trainer.zero_grad()
    return norm


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", PAIRS)
def test_updates_are_torchs_after_clipping(kind, sparse):
    (model, trainer), plain = bound(kind, sparse), network(False)
    optimizer = PAIRS[kind][1](plain.parameters())
    for _ in range(3):
        ids = [4, 0, 1, 2, 3, 4, 4]
        backward(plain, ids)
        norm = nn.utils.clip_grad_norm_(plain.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        assert update(model, trainer, ids) == pytest.approx(float(norm), rel=1e-4)
        assert norm > 5
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("kind", PAIRS)
def test_a_sparse_gradient_moves_only_its_rows(kind):
    model, trainer = bound(kind, sparse=True)
    update(model, trainer, [0, 1])
    before = model[0].weight.clone()
    update(model, trainer, [1, 3])
    assert (model[0].weight != before).any(dim=1).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", PAIRS)
def test_a_restored_trainer_continues_exactly(kind, sparse):
    (model, trainer), (other_model, other) = bound(kind, sparse), bound(kind, sparse)
    update(model, trainer, [0, 1])
    trainer.learning_rate = 0.03
    other_model.load_state_dict(model.state_dict())
    other.load_state_dict(trainer.state_dict())
    for ids in ([1, 2], [0, 2]):
        assert update(model, trainer, ids) == update(other_model, other, ids)
    torch.testing.assert_close(model.state_dict(), other_model.state_dict(), rtol=0, atol=0)


def test_restarting_forgets_moments_and_keeps_the_rate():
    model, trainer = bound("adamw", sparse=False)
    update(model, trainer, [0])
    trainer.learning_rate = 0.05
    trainer.restart()
    twin, fresh = copy.deepcopy(model), AdamWTrainer(alpha=0.05)
    fresh.bind(twin.parameters())
    update(model, trainer, [1])
    update(twin, fresh, [1])
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_the_rate_is_settable_before_binding_and_scales_groups_alike():
    model, trainer = network(False), AdamTrainer()
    trainer.learning_rate = 0.2
    trainer.bind([{"params": model[0].parameters()}, {"params": model[1].parameters(), "lr": 0.02}])
    trainer.learning_rate = 0.1
    assert [group["lr"] for group in trainer.optimizer.param_groups] == [0.1, 0.01]


@pytest.mark.parametrize(("limit", "first"), [(None, 30.0), (0, 30.0), (5.0, math.inf)])
def test_gradients_stay_if_clipping_is_off_or_the_norm_is_not_finite(limit, first):
    weight = torch.zeros(2, requires_grad=True)
    trainer = Trainer.wrap(torch.optim.RMSprop([weight]), rescale_grads=limit)
    assert trainer.clip() == 0
    weight.grad = torch.tensor([first, 40.0])
    assert trainer.clip() == math.hypot(first, 40)
    assert weight.grad.tolist() == [first, 40]


def test_a_wrapped_optimizer_is_kept_and_gains_only_new_groups():
    model, projection = network(False), nn.Linear(2, 2)
    optimizer = torch.optim.RMSprop(model[1].parameters())
    trainer = Trainer.wrap(optimizer)
    for _ in range(2):
        trainer.bind([{"params": model.parameters()}, {"params": projection.parameters(), "lr": 0.5}])
    assert trainer.optimizer is optimizer
    assert [(len(group["params"]), group["lr"]) for group in optimizer.param_groups] == [(2, 0.01), (2, 0.5)]


@pytest.mark.parametrize("skip_noisy", [True, False])
def test_an_outlying_norm_is_noisy_once_there_is_a_history(skip_noisy):
    trainer = SimpleSGDTrainer(skip_noisy=skip_noisy)
    assert not any(trainer.is_noisy(norm) for norm in [1.0, 1e6] + [1.0, 2.0] * 60)
    assert trainer.is_noisy(100.0) is skip_noisy
