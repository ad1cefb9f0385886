"""Shows that the batcher's time and memory grow in step with the window, and with the length of a chain of calls.

    python benchmarks/autobatch_scaling.py

Each size runs in a process of its own. Memory is the growth of its peak resident size.
"""

import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from xnmt_like.cli.process import tune_process


def random_tree(rng, leaves):
    from xnmt_like.data.trees import Tree

    if leaves == 1:
        return Tree(rng.randrange(5), rng.randrange(1000))
    left = rng.randint(1, leaves - 1)
    return Tree(rng.randrange(5), None, (random_tree(rng, left), random_tree(rng, leaves - left)))


def measure(shape, size):
    tune_process()
    import torch
    from bench.plain_models import TreeLSTM

    from xnmt_like.autobatch import batch_map

    model, step, rng = TreeLSTM(1000), torch.nn.GRUCell(32, 32), random.Random(1)

    def chain(length):
        state = torch.ones(32)
        for _ in range(length):
            state = step(state, state)
        return state.sum()

    def seconds(function, examples):
        start = time.perf_counter()
        torch.stack(batch_map(function, examples)).sum().backward()
        return time.perf_counter() - start

    trees = [random_tree(rng, 20) for _ in range(size if shape == "trees" else 0)]
    function, examples, warm_up = (model, trees, trees[:1]) if trees else (chain, [size] * 4, [2])
    seconds(function, warm_up)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    first = seconds(function, examples)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return min(first, seconds(function, examples)), growth / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    for shape, size in (("trees", 64), ("trees", 640), ("calls in a chain", 1000), ("calls in a chain", 10_000)):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, mebibytes = pool.submit(measure, shape, size).result()
        print(f"{size:7,} {shape:17}{seconds:7.3f} s{mebibytes:7.0f} MiB")


if __name__ == "__main__":
    main()
