"""Gluon's losses against its own values, and the right behaviour where it has a fault."""

import math

import pytest
import torch
from support.reference import assert_matches, reference_cases

from xnmt_like.nn import losses
from xnmt_like.nn.losses import CTCLoss, TripletLoss

OPTIMIZERS = ("SGD", "Adam", "Ftrl")
CASES = [case for case in reference_cases("gluon.json") if case.values[0]["name"] not in OPTIMIZERS]
ELEMENTWISE = ["SigmoidBinaryCrossEntropyLoss", "HuberLoss", "HingeLoss", "SquaredHingeLoss", "LogisticLoss"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("case", CASES)
def test_reference_values(case):
    inputs = {name: torch.tensor(value, dtype=torch.float64) for name, value in case["inputs"].items()}
    assert_matches(getattr(losses, case["name"])(**case["args"])(**inputs), case["expected"], case["tolerance"])


@pytest.mark.parametrize("label", [[0, 1, 2, 0], [0, 0, 1, -1]], ids=["longer", "repeat needs a blank"])
def test_a_ctc_label_too_long_for_its_frames_costs_infinity(label):
    loss = CTCLoss()(torch.randn(2, 3, 4), torch.tensor([label, [0, 1, 2, -1]]))
    assert loss[0] == math.inf and loss[1].isfinite()


@pytest.mark.parametrize("width", [0, 2])
def test_an_empty_ctc_label_costs_a_blank_at_every_frame(width):
    pred = torch.randn(2, 5, 4)
    torch.testing.assert_close(CTCLoss()(pred, torch.full((2, width), -1)), -pred.log_softmax(-1)[..., -1].sum(1))


def test_a_column_of_ctc_weights_gives_one_value_per_example():
    pred, label, weights = torch.randn(3, 5, 4), torch.tensor([[0], [1], [2]]), torch.tensor([1.0, 2.0, 3.0])
    torch.testing.assert_close(CTCLoss()(pred, label, sample_weight=weights[:, None]), CTCLoss()(pred, label) * weights)


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize(("shape", "axis"), [((3, 3), 0), ((3, 4), 0), ((3, 3), 1), ((3, 3, 3), 0), ((3,), 0)])
def test_a_vector_of_weights_weights_the_examples(name, shape, axis):
    loss, weights = getattr(losses, name)(batch_axis=axis), torch.tensor([1.0, 2.0, 3.0])
    pred, label = torch.randn(shape), torch.ones(shape)
    torch.testing.assert_close(loss(pred, label, weights), loss(pred, label) * weights)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_vector_of_weights_for_the_columns_is_refused(name):
    with pytest.raises(ValueError, match="each of the 3 examples"):
        getattr(losses, name)()(torch.randn(3, 4), torch.ones(3, 4), torch.ones(4))


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_triplets_take_a_weight_each(shape):
    triplets, weights, loss = torch.randn(3, 3, 4), torch.tensor([1.0, 2.0, 3.0]), TripletLoss(margin=50)
    torch.testing.assert_close(loss(*triplets, sample_weight=weights.view(shape)), loss(*triplets) * weights)
