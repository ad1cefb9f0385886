from itertools import pairwise

import numpy as np
import pytest

from xnmt_like.data.batchers import InOrderBatcher, ShuffleBatcher, SrcBatcher, WordSrcBatcher
from xnmt_like.data.corpus import Corpus
from xnmt_like.files.errors import OptionError

SIZE = 203
CORPUS = Corpus(range(SIZE), range(SIZE), np.arange(SIZE), *np.random.default_rng(0).integers(1, 30, (2, SIZE)))
BATCHERS = {
    "in order": lambda size: InOrderBatcher(batch_size=size),
    "shuffle": lambda size: ShuffleBatcher(batch_size=size),
    "source": lambda size: SrcBatcher(batch_size=size),
    "words": lambda size: WordSrcBatcher(words_per_batch=30 * size),
    "mean words": lambda size: WordSrcBatcher(avg_batch_size=size),
}


def epoch(batcher, seed=1, parts=1):
    rng = None if seed is None else np.random.default_rng(seed)
    return [window.tolist() for window in batcher.windows(CORPUS, batches_per_window=parts, rng=rng)]


def joined(windows):
    return np.concatenate(windows).tolist()


@pytest.mark.parametrize("kind", BATCHERS)
def test_windows_depend_on_the_product_alone(kind):
    make = BATCHERS[kind]
    assert epoch(make(8)) == epoch(make(2), parts=4) == epoch(make(1), parts=8)


@pytest.mark.parametrize("kind", BATCHERS)
def test_each_epoch_has_every_example_once_in_as_many_windows(kind):
    batcher = BATCHERS[kind](8)
    epochs = [epoch(batcher, seed) for seed in (None, 1, 2, 3)]
    assert all(sorted(joined(windows)) == list(range(SIZE)) for windows in epochs)
    assert len({len(windows) for windows in epochs}) == 1
    assert epochs[1] != epochs[2]
    assert epochs[0] == epoch(batcher, None)
    assert batcher.windows(CORPUS.select(slice(0))) == []


@pytest.mark.parametrize("kind", ["in order", "shuffle", "source"])
def test_the_short_window_comes_last(kind):
    assert [len(window) for window in epoch(BATCHERS[kind](8))] == [8] * 25 + [3]


@pytest.mark.parametrize("kind", BATCHERS)
@pytest.mark.parametrize(("size", "sizes"), [(8, [2, 2, 2, 2]), (5, [2, 1, 1, 1]), (2, [1, 1])])
def test_a_window_splits_into_batches_that_are_not_empty(kind, size, sizes):
    batches = BATCHERS[kind](2).split(CORPUS, np.arange(size), 4)
    assert [len(batch) for batch in batches] == sizes
    assert sorted(joined(batches)) == list(range(size))


def test_ties_are_broken_anew_only_if_asked():
    fixed, random = SrcBatcher(batch_size=8, break_ties_randomly=False), SrcBatcher(batch_size=8)
    assert sorted(epoch(fixed, 1)) == sorted(epoch(fixed, 2))
    assert sorted(epoch(random, 1)) != sorted(epoch(random, 2))
    lengths = sorted(CORPUS.src_lengths[window].tolist() for window in epoch(random))
    assert joined(lengths) == sorted(CORPUS.src_lengths)


def test_file_order_can_be_kept():
    assert joined(epoch(InOrderBatcher(batch_size=8, shuffle=False))) == list(range(SIZE))


def test_a_word_budget_is_filled_but_not_passed():
    def words(window):
        return (CORPUS.src_lengths[window].max() + CORPUS.trg_lengths[window].max()) * len(window)

    windows = epoch(WordSrcBatcher(words_per_batch=50), None)
    assert all(words(window) <= 50 or len(window) == 1 for window in windows)
    assert all(words(window + after[:1]) > 50 for window, after in pairwise(windows))


@pytest.mark.parametrize(
    "options", [{}, {"words_per_batch": 9, "avg_batch_size": 2}, {"words_per_batch": 9, "pad_src_to_multiple": 4}]
)
def test_options_that_cannot_be_honoured_are_refused(options):
    assert len(list(WordSrcBatcher.check_options(options))) == 1
    with pytest.raises(OptionError):
        WordSrcBatcher(**options)
