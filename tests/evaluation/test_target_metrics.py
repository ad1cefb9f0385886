import pytest

from xnmt_like.evaluation.label_metrics import MultiLabelF1Evaluator
from xnmt_like.evaluation.number_metrics import MAEEvaluator, PearsonEvaluator, RMSEEvaluator
from xnmt_like.files.errors import InputError


@pytest.mark.parametrize(
    ("metric", "value"), [(MAEEvaluator, 1), (RMSEEvaluator, (5 / 3) ** 0.5), (PearsonEvaluator, 50)]
)
def test_numbers(metric, value):
    assert metric().score(["1", "2.0", "3e0"], ["2", "4", "3"]) == pytest.approx(value)


def test_a_constant_has_no_correlation():
    assert PearsonEvaluator().score(["1", "1"], ["2", "3"]) == 0


def test_a_line_that_is_no_number_is_named():
    with pytest.raises(InputError, match="reference 2 is 'pos'"):
        MAEEvaluator().score(["1", "1"], ["2", "pos"])


def test_sets_of_labels():
    assert MultiLabelF1Evaluator().score(["a,b", "", "c"], ["b, a", "a", ""]) == pytest.approx(200 * 2 / 6)
