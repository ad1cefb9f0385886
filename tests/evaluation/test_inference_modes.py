import logging

import pytest
from support.decoding import READERS, SOURCES, TARGETS, build, pairs_of, write
from support.experiments import write_recipe

import xnmt_like
from xnmt_like.data.corpus import Pair
from xnmt_like.evaluation.task import EvalContext
from xnmt_like.files.errors import InputError

FILES = "src_file: '{D}/src', ref_file: '{D}/trg', eval_metrics: accuracy"
SCORE = "mode: score, ref_file: '{D}/nbest'"


def evaluate(folder, inference, task=FILES, output="test.hyp"):
    model = f"!DefaultTranslator {{{READERS}, inference: {{{inference}}}}}"
    experiment = build(folder, model, f"evaluate: [!AccuracyEvalTask {{{task}}}]")
    (score,) = experiment.evaluate[0].evaluate(EvalContext(folder=folder))
    return experiment.model, score, (folder / output).read_text().splitlines()


def test_an_nbest_list_is_rescored_to_the_scores_of_its_search(tmp_path):
    search = "search_strategy: {beam_size: 3, max_len: 9, one_best: false}"
    model, score, lines = evaluate(tmp_path, search, FILES.replace("accuracy", "wer"))
    found = model.inference.search(model, [pair.src for pair in pairs_of(model)])
    listed = [(index, each) for index, own in enumerate(found) for each in own]
    assert 4 < len(lines) <= 12
    assert lines == [f"{index} ||| {model.trg_reader.format(each.tokens)}" for index, each in listed]
    assert score.value == xnmt_like.WEREvaluator().score(model.predict(SOURCES), TARGETS)
    write(tmp_path / "nbest", lines)
    _, score, rescored = evaluate(tmp_path, SCORE, "src_file: '{D}/src', ref_file: '{D}/nbest'")
    assert score.metric == "loss"
    assert [line.rpartition(" ||| ")[0] for line in rescored] == [line.strip() for line in lines]
    written = [(line, each) for line, (_, each) in zip(rescored, listed, strict=True) if 0 not in each.tokens]
    assert written
    for line, each in written:
        assert float(line.rpartition("score=")[2]) == pytest.approx(each.score, abs=1e-4)


def test_with_references_the_best_candidates_are_scored(tmp_path):
    write(tmp_path / "nbest", ["1 ||| y y y y y y", "", "1 ||| y ||| lm=-3", "0 ||| x", "0 ||| x y z", "3 ||| w x"])
    model, score, lines = evaluate(tmp_path, SCORE + ", max_num_sents: 3")
    loss = model(Pair(model.src_reader.parse("b"), model.trg_reader.parse("y"))).item()
    assert lines[1].startswith("1 ||| y ||| lm=-3 ||| score=")
    assert float(lines[1].rpartition("=")[2]) == pytest.approx(-loss, abs=1e-5)
    assert (len(lines), score.value) == (4, 50)  # an untrained model prefers the shorter of each two


def test_a_smoke_test_can_rescore_the_list_of_an_earlier_experiment(tmp_path):
    experiments = """
        listing:
          model.inference.search_strategy: {beam_size: 2, one_best: false}
          evaluate.0.hyp_file: "{EXP_DIR}/nbest"
        scoring:
          model.inference: {mode: score, ref_file: "{EXP_DIR}/nbest"}
    """
    results = xnmt_like.run(write_recipe(tmp_path, experiments), out=tmp_path / "out", smoke=True)
    assert [result["status"] for result in results.values()] == ["finished", "finished"]
    assert not (tmp_path / "nbest").exists()


def test_forced_modes_copy_the_references(tmp_path, caplog):
    assert evaluate(tmp_path, "mode: forced, max_src_len: 4")[2] == ["x y z", "y", "@@NO_DECODING_ATTEMPTED@@", "w x"]
    with caplog.at_level(logging.INFO, "xnmt_like"):
        model, score, lines = evaluate(tmp_path, "mode: forceddebug")
    assert (lines, score.value) == (TARGETS, 100)
    assert f"loss of {model.batch_loss(pairs_of(model)).item() / 15:.4f}" in caplog.text


def test_the_inference_gives_the_files_that_the_task_lacks_and_a_saved_model_needs_none(tmp_path):
    inference = (
        "src_file: '{D}/src', ref_file: '{D}/trg', trg_file: '{D}/out', max_num_sents: 2, "
        "search_strategy: {max_len: 5}, reporter: !OOVStatisticsReporter {train_trg_file: '{D}/trg'}"
    )
    model, _, lines = evaluate(tmp_path, inference, task="", output="out")
    assert lines == model.predict(SOURCES)[:2]
    xnmt_like.save(model, tmp_path / "model")
    assert str(tmp_path) not in (tmp_path / "model" / "model.yaml").read_text()
    assert xnmt_like.load(tmp_path / "model", device="cpu").predict(SOURCES) == model.predict(SOURCES)


@pytest.mark.parametrize(
    ("inference", "lines", "message"),
    [
        (SCORE, ["0 ||| x", "x y"], "nbest:2: a line must read"),
        (SCORE, ["4 ||| x"], "nbest:1: the index is 4"),
        (SCORE, [], "holds no hypotheses"),
        ("mode: score", [], "needs the inference's ref_file"),
        (SCORE + ", trg_file: '{D}/nbest'", ["0 ||| x"], "would overwrite"),
    ],
)
def test_mistakes(tmp_path, inference, lines, message):
    write(tmp_path / "nbest", lines)
    with pytest.raises(ValueError, match=message):
        evaluate(tmp_path, inference)


def test_a_model_that_cannot_search_is_refused(tmp_path):
    task = f"evaluate: [!AccuracyEvalTask {{{FILES}, inference: !AutoRegressiveInference {{}}}}]"
    with pytest.raises(InputError, match="Use !IndependentOutputInference"):
        build(tmp_path, f"!SeqLabeler {{{READERS}}}", task)
