"""`sweep`, !RandomParam and !Repeat: which experiments a recipe stands for, and how they are summarised."""

import json
import re
import statistics

import pytest
from support.experiments import skip_plots, write_recipe

import xnmt_like
from xnmt_like.cli.main import run_command
from xnmt_like.runner.workspace import Workspace

SCHEDULERS = """
rates:
  train: {num_steps: 2, dev_tasks: null}
  evaluate: [!LossEvalTask {src_file: "{EXP_DIR}/dev.src", ref_file: "{EXP_DIR}/dev.trg"}]
  sweep:
    train.scheduler: [null, !LinearWarmupLRScheduler {}, !CosineWarmupLRScheduler {warmup: 0.5}]
    exp_global.seed: [1, 2, 3]
"""


def options_of(tmp_path, experiments, path, **options):
    workspace = Workspace(write_recipe(tmp_path, experiments), **options)
    assert not workspace.mistakes
    return {spec.name: spec.options.get(path) for spec in workspace.selected}


def test_three_schedulers_over_three_seeds_give_three_rows_and_a_further_seed_runs_three_more(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("xnmt_like.runner.job.draw_curves", lambda folder: None)
    out = tmp_path / "out"
    assert run_command([str(write_recipe(tmp_path, SCHEDULERS)), "--out", str(out)]) == 0
    assert len(list(out.glob("*/result.json"))) == 9 and (out / "summary.png").exists()
    printed, summary = capsys.readouterr().out, (out / "summary.md").read_text()
    for scheduler in ("null", "LinearWarmupLRScheduler", "CosineWarmupLRScheduler,warmup=0.5"):
        files = [out / f"rates-scheduler={scheduler}-seed={seed}/result.json" for seed in (1, 2, 3)]
        losses = [json.loads(file.read_text())["scores"][0]["value"] for file in files]
        spread = f"{statistics.mean(losses):.3f} ± {statistics.stdev(losses):.3f}"
        assert f"rates-scheduler={scheduler} 3 {spread}" in " ".join(printed.split())
        assert f"| 3 | {spread} |" in summary
    assert printed.count("±") == summary.count("±") == 1 + 3

    skip_plots(monkeypatch)
    run_command([str(write_recipe(tmp_path, SCHEDULERS.replace("[1, 2, 3]", "[4, 1, 2, 3]"))), "--out", str(out)])
    assert capsys.readouterr().err.count("Already finished") == 9
    assert len(list(out.glob("*/result.json"))) == 12
    assert len(re.findall(r"\| 4 \| [0-9.]+ ±", (out / "summary.md").read_text())) == 3


def test_sweeps_are_inherited_selected_by_name_and_overridden(tmp_path):
    recipe = """
    a: {sweep: {exp_global.seed: [1, 2], train.trainer.e0: [1e-3]}}
    b: {extends: a, exp_global: {seed: 7}}
    c: {extends: a, sweep: null}
    """
    seeds = {"a-seed=1-e0=1e-3": 1, "a-seed=2-e0=1e-3": 2, "b-e0=1e-3": 7, "c": 3}
    assert options_of(tmp_path, recipe, "exp_global.seed") == seeds
    assert list(options_of(tmp_path, recipe, "name", names=["a", "b-e0=1e-3"])) == list(seeds)[:3]
    rates = options_of(tmp_path, recipe, "train.trainer.e0", names=["a"], settings=["train.trainer.e0=0.5"])
    assert rates == {"a-seed=1": 0.5, "a-seed=2": 0.5}


def test_values_that_no_folder_could_be_named_after_get_distinct_names(tmp_path):
    names = options_of(tmp_path, "a: {sweep: {evaluate.0.desc: ['x/y', 'x y', '../{EXP}']}}", "name")
    assert len(names) == 3 and not any(set(name) & set("/ {") for name in names)


RANDOM = """
search:
  exp_global: {default_layer_dim: !RandomParam {_xnmt_id: width, values: [2, 4, 6, 8, 10, 12, 14, 16]}}
  model:
    encoder: {var_dropout: &rate !RandomParam {values: [0.1, 0.2, 0.3, 0.4, 0.5]}}
    decoder.rnn.var_dropout: *rate
    attender: {hidden_dim: !Ref {name: width}}
  train: {num_steps: 1, trainer: !RandomParam {values: [!AdamTrainer {}, {e0: 0.5}]}}
"""


def test_draws_follow_the_seed_and_aliases_get_the_same_one(tmp_path):
    def drawn(path):
        return list(options_of(tmp_path, RANDOM, path, settings=["sweep.exp_global.seed=[1,2,3,4,5,6]"]).values())

    rates = drawn("model.encoder.var_dropout")
    assert rates == drawn("model.decoder.rnn.var_dropout") and len(set(rates)) > 1 and max(rates) <= 0.5
    assert drawn("model.attender.hidden_dim") == drawn("model.encoder.hidden_dim")


def test_draws_are_shown_in_the_summary_and_kept_in_the_written_recipe(tmp_path, monkeypatch):
    skip_plots(monkeypatch)
    result = xnmt_like.run(write_recipe(tmp_path, RANDOM), out=tmp_path / "out")["search"]
    width = xnmt_like.load(tmp_path / "out/search/model").encoder.hidden_dim
    assert result["random_search_report"]["width"] == width
    header, _, row = (tmp_path / "out/summary.md").read_text().splitlines()[2:5]
    assert header.startswith("| experiment | width |") and row.startswith(f"| search | {width} |")
    assert "RandomParam" not in (tmp_path / "out/search/recipe.yaml").read_text()


def test_repeat_makes_independent_copies(tmp_path):
    recipe = (
        "a: {model.encoder: !ModularSeqTransducer {modules: !Repeat {times: 3, content: !UniLSTMSeqTransducer {}}}}"
    )
    assert [layer.tag() for layer in options_of(tmp_path, recipe, "model.encoder.modules")["a"]] == [
        "UniLSTMSeqTransducer"
    ] * 3
    builder = Workspace(tmp_path / "recipe.yaml").selected[0].builder()
    assert len({id(layer) for layer in builder.get("model.encoder.modules")}) == 3


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ("{sweep: {exp_global.seed: 3}}", "takes a list of values, not '3'"),
        ("{sweep: {exp_global.seed: [1, 1]}}", "has '1' twice"),
        ("{sweep: {train.patiense: [1, 2]}}", "Did you mean 'patience'?"),
        ("{exp_global: {dropout: !RandomParam {values: []}}}", "!RandomParam {values: [0.1, 0.3]}"),
        ("{evaluate: !Repeat {times: many, content: {}}}", "!Repeat {times: 2"),
        ("{evaluate: !Repeat {times: 999999999999, content: {}}}", "over the limit"),
        ("{model: {src_reader: !H5Reader {}}}", "!H5Reader is not supported"),
        ("{model: {encoder: {xnmt_subcol_name: a-1}}}", "Weights saved by xnmt itself are not supported"),
        ("{train: {reload_command: ls}}", "'reload_command' of !SimpleTrainingRegimen is not supported"),
        ("{evaluate.0.eval_metrics: recall}", "'recall' is not supported"),
    ],
)
def test_mistakes(tmp_path, experiment, message):
    with pytest.raises(xnmt_like.RecipeError) as error:
        xnmt_like.check(write_recipe(tmp_path, f"a: {experiment}"))
    assert [(mistake.line, message in mistake.message) for mistake in error.value.mistakes] == [(17, True)]
