import numpy as np
import pytest
from support.decoding import SOURCES, TRG_READER, build

from xnmt_like.data.switchout import RamlTextReader
from xnmt_like.data.vocab import Vocab
from xnmt_like.training.context import TrainingContext


def test_the_share_of_replaced_words_follows_tau():
    reader = RamlTextReader(tau=0.5, vocab=Vocab(i2w=["<s>", "</s>", *"abcd"]))
    sentence = reader.parse("a a a a")
    noisy = np.stack(list(reader.resample("unused", [sentence] * 3000, np.random.default_rng(0))))
    weights = np.exp(-0.5 * np.arange(4))
    replaced = (weights * np.arange(4)).sum() / weights.sum() / 4
    assert (noisy[:, :4] != 2).mean() == pytest.approx(replaced * 4 / 5, abs=0.015)  # a fifth draw "a" again
    assert set(noisy[:, :4].flat) == {2, 3, 4, 5, 6}
    assert set(noisy[:, 4]) == {1}
    assert sentence.tolist() == [2, 2, 2, 2, 1]


def test_only_training_sees_noise_and_each_epoch_its_own(tmp_path):
    model = f"!DefaultTranslator {{src_reader: !RamlTextReader {{tau: 0}}, trg_reader: {TRG_READER}}}"
    experiment = build(tmp_path, model, "train: !SimpleTrainingRegimen {src_file: '{D}/src', trg_file: '{D}/trg'}")
    reader, feed = experiment.model.src_reader, experiment.train.make_feed(TrainingContext())
    epochs = [feed.next_step().windows[0].batches[0].examples for _ in range(3)]
    assert len({frozenset(reader.format(pair.src) for pair in epoch) for epoch in epochs}) == 3
    assert [reader.format(ids) for ids in reader.read(tmp_path / "src")] == SOURCES
