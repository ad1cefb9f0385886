"""What a release wrote must open in every later one. Never write tests/stored again: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest
from support.experiments import losses_of

import xnmt_like


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def test_the_model_gives_the_loss_that_it_gave(stored):
    model = xnmt_like.load(stored / "run/model", device="cpu")
    loss = model.batch_loss(list(model.read_corpus(stored / "dev.src", stored / "dev.trg")))
    assert loss.item() == pytest.approx(expected(stored, "dev_loss"), rel=1e-5)


def test_the_run_folder_still_counts_as_finished(stored):
    result = json.loads((stored / "run/result.json").read_text())
    assert xnmt_like.run(stored / "recipe.yaml", out=stored) == {"run": result}


def test_the_checkpoint_carries_on_as_it_did(stored):
    xnmt_like.run(stored / "recipe.yaml", out=stored, settings=["train.num_steps=12"])
    assert "Resuming after update 6." in (stored / "run/log.txt").read_text()
    assert losses_of(stored / "run") == pytest.approx(expected(stored, "losses_of_12_updates"), rel=1e-4)
