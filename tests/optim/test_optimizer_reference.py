"""The trainers give the weights that MXNet's optimizers give."""

import pytest
import torch
from support.reference import assert_matches, reference_cases

from xnmt_like.optim.ftrl import Ftrl
from xnmt_like.optim.trainers import AdamTrainer, SimpleSGDTrainer

# Our trainer, the options that give it MXNet's defaults, and our names for MXNet's options.
TRAINERS = {
    "SGD": (SimpleSGDTrainer, {"e0": 0.01}, {"learning_rate": "e0"}),
    "Adam": (
        AdamTrainer,
        {"eps_hat": True},
        {"learning_rate": "alpha", "beta1": "beta_1", "beta2": "beta_2", "epsilon": "eps"},
    ),
    "Ftrl": (Ftrl, {}, {}),
}
COMMON_NAMES = {"wd": "weight_decay", "rescale_grad": "gradient_scale"}


@pytest.mark.parametrize("case", [each for each in reference_cases("gluon.json") if each.values[0]["name"] in TRAINERS])
def test_case(case):
    kind, defaults, names = TRAINERS[case["name"]]
    options = {(COMMON_NAMES | names).get(name, name): value for name, value in case["args"].items()}
    trainer = kind(rescale_grads=None, **defaults | options)
    weight = torch.tensor(case["inputs"]["weight"], requires_grad=True)
    trainer.bind([weight])
    for gradient, expected in zip(case["inputs"]["grads"], case["expected"], strict=True):
        if isinstance(gradient, dict):
            rows = torch.tensor(gradient["values"]).reshape(-1, weight.shape[1])
            weight.grad = torch.sparse_coo_tensor([gradient["indices"]], rows, weight.shape, check_invariants=True)
        else:
            weight.grad = torch.tensor(gradient)
        trainer.clip()
        trainer.step()
        assert_matches(weight, expected, case["tolerance"])
