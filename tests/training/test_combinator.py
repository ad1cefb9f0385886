import math

import pytest
from support.experiments import metrics_of, skip_plots, write_recipe

import xnmt_like
from xnmt_like.training.combinator import Combinator
from xnmt_like.training.parts import Tally


@pytest.mark.parametrize(("text", "value"), [("x[0]-x[1]", 4), ("-x[-1] ** 2 + 1e1 * (x[0] / 4 + 1)", 21)])
def test_it_is_arithmetic(text, value):
    assert Combinator(text)([6, 2]) == value


@pytest.mark.parametrize("text", ["1 / (x[0] - 6)", "9 ** 9 ** 9 ** 9", "(-x[0]) ** 0.5"])
def test_what_has_no_value_is_nan(text):
    assert math.isnan(Combinator(text)([6]))


@pytest.mark.parametrize("text", ["print(1)", "x", "x[0].real", "y[0]", "x[0:1]", "'a' * 3", "x[0] +", "1+" * 300])
def test_nothing_else_is_accepted(text):
    with pytest.raises(xnmt_like.OptionError, match="dev_combinator"):
        Combinator(text)


def test_it_picks_the_best_model_and_higher_is_better(tmp_path, monkeypatch):
    skip_plots(monkeypatch)
    recipe = write_recipe(tmp_path, "one: {train.dev_combinator: '2 * x[0]', evaluate: !Ref {path: train.dev_tasks}}")
    result = xnmt_like.run(recipe, out=tmp_path)["one"]
    scores = [[score["value"] for score in line["scores"]] for line in metrics_of(tmp_path / "one") if "scores" in line]
    assert all(combined == 2 * loss for combined, loss in scores) and scores[0] != scores[1]
    assert result["scores"][0]["value"] == max(loss for _, loss in scores)
    with pytest.raises(xnmt_like.RecipeError, match="needs 2 dev scores, but the dev tasks give 1"):
        xnmt_like.check(recipe, settings=["train.dev_combinator=x[1]"])


@pytest.mark.parametrize(("per_token", "shown"), [(True, 0.5), (False, 2.5)])
def test_further_losses_are_shown_per_target_or_per_example(per_token, shown):
    tracker = xnmt_like.TrainLossTracker(aux_loss_per_token=per_token)
    tracker.add({"loss": Tally(20, 10), "other": Tally(5, 10)}, examples=2)
    assert tracker.take_means(ends_epoch=True) == {"loss": 2, "other": shown}
