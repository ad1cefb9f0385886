"""Where `exp_global.compile` pays: the CPU time of an update with and without it, and what compiling costs.

python benchmarks/compiling.py [NAME...]
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from time import process_time

sys.path.insert(0, str(Path(__file__).parents[1]))

import xnmt_like
from xnmt_like.cli.process import tune_process

RECIPE = Path(__file__).with_suffix(".yaml")


def update_seconds(name: str, compiles: bool) -> list[float]:
    """The CPU time of each update, with that of the C++ compiler."""
    clock: list[float] = []

    @contextmanager
    def watcher(name: str) -> Iterator[Callable[..., None]]:
        yield lambda progress: clock.append(process_time() + os.times().children_user + os.times().children_system)

    with tempfile.TemporaryDirectory() as out:
        result = xnmt_like.run(RECIPE, [name], out=out, settings=[f"exp_global.compile={compiles}"], watcher=watcher)
    if result[name]["status"] != "finished":
        sys.exit(result[name]["error"])
    return [after - before for before, after in pairwise(clock)]


def main() -> None:
    tune_process()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        for name in sys.argv[1:] or ("lstm", "transformer", "bert"):
            plain, compiled = update_seconds(name, False), update_seconds(name, True)
            # Both runs see the same batches, so updates are compared in pairs; the median ignores those that compile.
            ratio = statistics.median(one / other for one, other in zip(plain, compiled, strict=True))
            cost = sum(compiled) - sum(plain) / ratio
            milliseconds = 1000 * statistics.mean(plain)
            print(f"{name}: {milliseconds:.0f} ms an update, {ratio:.2f}x as fast compiled, {cost:.0f} s to compile")


if __name__ == "__main__":
    main()
