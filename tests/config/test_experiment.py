import json
from pathlib import Path

import pytest
from support.toys import ToyExperiment

from xnmt_like.config import load_recipe

RECIPE = """
defaults: !ToyExperiment
  exp_global: {log_file: "{OUT}/log", placeholders: {CORPUS: "{DATA}/c"}}
  model: {vocab: {words: ["no", "1e-3", "a: b", "é\\u2028", "", "{x}"]}, encoder.output_dim: 3}
  train: {src_file: ["{EXP_DIR}/a", "{CORPUS}/{EXP}"], rate: 1e-5, label: "{PID}", reward: !toy_reward {}}
010: {}
loaded:
  model: !ToyLoaded {}
  evaluate: [{judge: "{OUT}/010/model", hyp_file: "{OUT}/{EXP}/hyp", extra: {1: .inf, "2": x}}]
"""


def test_inputs_and_outputs(load):
    spec = load(RECIPE).experiments["loaded"]
    assert [(file.option, file.value, file.or_name) for file in spec.inputs()] == [
        ("train.src_file.0", "./a", False),
        ("train.src_file.1", "data/c/loaded", False),
        ("evaluate.0.judge", "out/010/model", True),
    ]
    assert [file.value for file in spec.outputs()] == ["out/log", "out/loaded/hyp"]
    assert str(spec.mistake("evaluate.0.metric", "Odd.")) == "r.yaml:8: Odd."


def test_flat_options_are_json_and_do_not_depend_on_folders(load):
    spec = load(RECIPE).experiments["010"]
    flat = spec.flat()
    assert (flat["model"], flat["train.model"], flat["model.decoder.input_dim"]) == ("!ToyModel", "model", 3)
    assert (flat["train.src_file"], flat["train.label"]) == (["{EXP_DIR}/a", "{DATA}/c/010"], "{PID}")
    assert set(spec.flat(incidental=True)) - set(flat) == {"exp_global.log_file"}
    assert flat == load(RECIPE, path="moved/r.yaml").experiments["010"].flat()
    loaded = load(RECIPE).experiments["loaded"].flat()
    assert json.loads(json.dumps(loaded, allow_nan=False)) == loaded


def test_what_is_shown_gives_the_same_experiments_from_another_folder(load):
    recipe = load(RECIPE, path="first/r.yaml")
    again = load(recipe.show(), path="second/r.yaml")
    assert again.show() == recipe.show()
    assert list(again.experiments) == ["010", "loaded"]
    for name, spec in recipe.experiments.items():
        assert again.experiments[name].flat(incidental=True) == spec.flat(incidental=True)
    assert again.experiments["010"].inputs()[0].value == str(Path("first/a").absolute())


def test_an_experiment_shown_alone_still_finds_what_another_wrote(load):
    Path("alone.yaml").write_text(load(RECIPE).show(["loaded"]), encoding="utf-8")
    spec = load_recipe("alone.yaml", root=ToyExperiment, placeholders={"OUT": "new", "DATA": "d"}).experiments["loaded"]
    assert spec.options.get("evaluate.0.judge") == str(Path("out/010/model").absolute())
    assert spec.options.get("evaluate.0.hyp_file") == "new/loaded/hyp"


def test_showing_an_unknown_experiment(load):
    with pytest.raises(ValueError, match="Did you mean 'loaded'"):
        load(RECIPE).show(["loded"])
