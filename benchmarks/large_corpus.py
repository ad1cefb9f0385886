"""Time and memory to get a large parallel corpus ready for training: vocabularies, reading, and an epoch's windows.

Usage: python benchmarks/large_corpus.py [PAIRS ...]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from xnmt_like.data.batchers import SrcBatcher
from xnmt_like.data.corpus import Corpus
from xnmt_like.data.plain_text import PlainTextReader
from xnmt_like.data.vocab import Vocab

WORD_TYPES = 100_000
BLOCK = 10_000  # sentences


def write_side(path: Path, sentences: int, seed: int) -> None:
    """Sentences of 5 to 45 words, whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(seed)
    words = np.array([f"w{rank}" for rank in range(WORD_TYPES + 1)], dtype=object)
    with path.open("w") as file:
        for start in range(0, sentences, BLOCK):
            ends = rng.integers(5, 46, min(BLOCK, sentences - start)).cumsum()
            tokens = words[(WORD_TYPES ** rng.random(ends[-1])).astype(int)]
            file.writelines(" ".join(sentence.tolist()) + "\n" for sentence in np.split(tokens, ends[:-1]))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def prepare(src_file: Path, trg_file: Path) -> str:
    memory, started = peak_megabytes(), time.perf_counter()
    src_reader, trg_reader = PlainTextReader(vocab=Vocab()), PlainTextReader(vocab=Vocab())
    src_reader.fill_vocabs(src_file)
    trg_reader.fill_vocabs(trg_file)
    corpus, _ = Corpus.read(src_reader, src_file, trg_reader, trg_file).for_training()
    SrcBatcher(batch_size=64).windows(corpus, rng=np.random.default_rng(0))
    seconds, tokens = time.perf_counter() - started, corpus.src_lengths.sum() + corpus.trg_lengths.sum()
    return f"{len(corpus):>9,} pairs {tokens:>11,} tokens {seconds:5.1f} s {peak_megabytes() - memory:5.0f} MB"


def main() -> None:
    # Each step has a process of its own, so that one's peak of memory does not hide the next one's.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / "src", Path(folder) / "trg"]
        for pairs in map(int, sys.argv[1:] or ["250000", "1000000"]):
            list(fresh.map(write_side, files, [pairs, pairs], [1, 2]))
            print(fresh.submit(prepare, *files).result())


if __name__ == "__main__":
    main()
