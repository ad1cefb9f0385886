"""xnmt's own examples, run in order from a copy of their folder. They are not part of this project.

$XNMT_EXAMPLES names the `examples` folder of an xnmt checkout; without it, xnmt/examples is looked for beside the
public corpora. The three that train for minutes are only smoke-tested, unless XNMT_EXAMPLES_IN_FULL is set.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.experiments import CORPORA

from xnmt_like.cli.main import run_command

SOURCE = Path(os.environ.get("XNMT_EXAMPLES") or CORPORA.parent / "xnmt" / "examples").resolve()
EXAMPLES = sorted(path.stem for path in SOURCE.glob("*.yaml"))
LONG = () if os.environ.get("XNMT_EXAMPLES_IN_FULL") else ("05", "20", "23")
LOADED_AS_DONE = {"11": "exp2.load", "12": "exp2-finetune-model", "15": "exp2-score", "17": "exp2-finetune-minrisk"}
REFUSALS = {
    "13": "!PreprocExtract is not supported",
    "14": "The key 'train' is given twice, on lines 12 and 20",
    "16": "There is no file examples/output/exp1-single.mod",
    "21": "!SegmentingSeqTransducer is not supported",
}
MENDS = {
    "14": lambda text: text[: text.index("  train:")] + text[text.rindex("  train:") :],
    "16": lambda text: text.replace("'examples/output/exp", "'examples/models/exp"),
}

pytestmark = [
    pytest.mark.corpora,
    pytest.mark.skipif(not EXAMPLES, reason="xnmt's examples are not there; set XNMT_EXAMPLES"),
]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xnmt")
    for file in (path for path in SOURCE.rglob("*") if path.is_file()):  # one by one: the originals may be read-only
        copy = folder / "examples" / file.relative_to(SOURCE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    for language in ("ja", "en"):
        shutil.copyfile(SOURCE / f"data/train.{language}", folder / f"examples/data/train-big.{language}")
    yield folder
    shutil.rmtree(folder)  # the models take gigabytes


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example, checkout, monkeypatch, capsys):
    monkeypatch.chdir(checkout)
    number, recipe = example[:2], Path("examples", f"{example}.yaml")
    if number in REFUSALS:
        assert run_command([str(recipe)]) == 2
        errors = capsys.readouterr().err
        assert REFUSALS[number] in errors and "There is no tag" not in errors
        if number not in MENDS:
            return
        recipe.write_text(MENDS[number](recipe.read_text()))
    status = run_command([str(recipe), *(["--smoke"] if number in LONG else [])])
    output, errors = capsys.readouterr()
    assert status == 0, errors
    skipped = [line.split()[0] for line in output.splitlines() if " skipped " in line]
    assert skipped == ([LOADED_AS_DONE[number]] if number in LOADED_AS_DONE else [])
    if number not in LONG:
        results = [json.loads(file.read_text()) for file in Path("runs", example).glob("*/result.json")]
        assert len(results) == len(output.splitlines()) - 2 - len(skipped)
        for result in results:
            assert result["status"] == "finished"
            assert not result["scores"] or Path(f"examples/output/{result['name']}.test_hyp").is_file()
