import pytest
import torch
from support.reference import assert_matches, reference_cases

from xnmt_like.config import registered
from xnmt_like.optim.schedulers import (
    ConstantWarmupLRScheduler,
    CosineWarmupLRScheduler,
    LinearWarmupLRScheduler,
    LRScheduler,
    PolyWarmupLRScheduler,
)
from xnmt_like.optim.trainers import SimpleSGDTrainer


def groups(*rates):
    return [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in rates]


def sgd(*rates):
    return torch.optim.SGD(groups(*rates))


def rates(scheduler, steps):
    seen = []
    for _ in range(steps):
        seen.append(scheduler.get_last_lr()[0])
        scheduler.step()
    return seen


def scheduled_trainer(warmup=0.0):
    trainer = SimpleSGDTrainer()
    trainer.bind(groups(1.0, 0.1))
    return trainer, LinearWarmupLRScheduler(trainer.optimizer, total_steps=10, warmup=warmup)


@pytest.mark.parametrize("case", reference_cases("schedulers.json"))
def test_reference(case):
    steps = case["inputs"]["steps"]
    seen = rates(registered()[case["name"]](sgd(case["inputs"]["base_lr"]), **case["args"]), max(steps) + 1)
    assert_matches([seen[step] for step in steps], case["expected"], case["tolerance"])


def test_a_users_schedule_drives_every_group():
    class Halving(LRScheduler):
        def get_lr(self, step, base_lr):
            return base_lr / 2**step

    optimizer = sgd(1.0, 0.2)
    assert rates(Halving(optimizer), 2) == [1.0, 0.5]
    assert [group["lr"] for group in optimizer.param_groups] == [0.25, 0.05]


def test_the_cosine_stays_down_after_its_end():
    assert rates(CosineWarmupLRScheduler(sgd(1.0), total_steps=4, warmup=0), 9)[4:] == [0.0] * 5


@pytest.mark.parametrize(("own", "expected", "depends"), [(None, [1, 0.75], True), (2, [1, 0.5], False)])
def test_the_length_comes_from_the_run_unless_given(own, expected, depends):
    scheduler = LinearWarmupLRScheduler(total_steps=own, warmup=0)
    assert scheduler.depends_on_length is depends
    scheduler.attach(sgd(1.0), 4)
    assert rates(scheduler, 2) == expected


def test_an_unknown_length_is_an_error_only_where_it_matters():
    constant = ConstantWarmupLRScheduler(sgd(1.0), warmup=0)
    assert (rates(constant, 2), constant.depends_on_length) == ([1, 1], False)
    with pytest.raises(ValueError, match="run_for_epochs"):
        ConstantWarmupLRScheduler().attach(sgd(1.0), None)


@pytest.mark.parametrize("options", [{"warmup": 1}, {"total_steps": 0}, {"power": -1}, {"lr_end": 1.0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PolyWarmupLRScheduler(sgd(1.0), **{"total_steps": 5, **options})


def test_setting_the_rate_scales_the_rest_of_the_schedule_and_survives_resuming():
    trainer, scheduler = scheduled_trainer()
    rates(scheduler, 2)
    trainer.learning_rate *= 0.3
    assert scheduler.get_last_lr() == pytest.approx([0.24, 0.024])
    resumed_trainer, resumed = scheduled_trainer()
    resumed_trainer.load_state_dict(trainer.state_dict())
    resumed.load_state_dict(scheduler.state_dict())
    assert rates(resumed, 3) == rates(scheduler, 3) == pytest.approx([0.24, 0.21, 0.18])


def test_the_rate_can_be_changed_while_it_is_zero():
    trainer, scheduler = scheduled_trainer(warmup=0.2)
    trainer.scale_learning_rate(0.5)
    assert rates(scheduler, 3) == pytest.approx([0, 0.25, 0.5])
    trainer.learning_rate = 0
    trainer.learning_rate = 2.0
    assert scheduler.get_last_lr() == pytest.approx([2.0, 0.2])
    assert rates(scheduler, 2) == pytest.approx([2.0, 2.0 * 6 / 8])
