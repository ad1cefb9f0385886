"""The recipes in recipes/ and benchmarks/."""

import shutil

import pytest
from support.experiments import ROOT, run_program, start_program

import xnmt_like
from xnmt_like.runner.checks import check_recipe
from xnmt_like.runner.workspace import Workspace

RECIPES = sorted([*ROOT.glob("recipes/*.yaml"), *ROOT.glob("benchmarks/*.yaml")])


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_no_recipe_has_a_mistake(recipe, tmp_path):
    workspace = Workspace(recipe, out=tmp_path)
    check_recipe(workspace)
    assert workspace.selected and not workspace.recipe.warnings


def test_the_plugins_model_learns_and_predicts_without_the_plugin_at_hand(tmp_path):
    results = xnmt_like.run(ROOT / "recipes/plugin.yaml", out=tmp_path, settings=["train.num_steps=25"])
    plain, noisy, autobatch = (result["scores"][0]["value"] for result in results.values())
    assert plain < 1.5 and autobatch == pytest.approx(plain, rel=1e-3) and noisy != plain
    shutil.move(tmp_path / "autobatch/model", tmp_path / "moved")
    (tmp_path / "words").write_text("b a t\nm a t\n")
    with start_program("predict", "moved", "words", cwd=tmp_path) as process:
        assert process.communicate()[0] == "B\nM\n"


def test_every_regimen_survives_sigkill():
    errors, status = run_program("--kills", 20, program=ROOT / "benchmarks/kills.py")
    assert status == 0, errors
