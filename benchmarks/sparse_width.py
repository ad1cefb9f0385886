"""How the time of a sparse linear model's update depends on its width and on the batch's non-zeros.

    python benchmarks/sparse_width.py

Each figure is the median CPU time from one update to the next in the training loop, on one thread, with a batch of
128 rows whose features are drawn uniformly: the worst case for the processor's caches.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from xnmt_like import (
    AdamTrainer,
    Ftrl,
    InOrderBatcher,
    LibSVMReader,
    SimpleSGDTrainer,
    SimpleTrainingRegimen,
    SparseLinearModel,
    Trainer,
    TrainingContext,
)

BATCH, UPDATES, WARM_UP = 128, 30, 5
SIZES = [(10**4, 32), (10**5, 32), (10**6, 32), (10**7, 32), (10**7, 8), (10**7, 128), (10**7, 512)]
TRAINERS = {
    "Ftrl": Ftrl,
    "SGD, momentum": lambda: SimpleSGDTrainer(momentum=0.9),
    "Adam": AdamTrainer,
    "Adam, not lazy": lambda: AdamTrainer(lazy_update=False),
}


def write_rows(path: Path, width: int, per_row: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for row in range(BATCH * UPDATES):
            indices = rng.choice(width, per_row, replace=False).tolist()
            print(row % 2, *(f"{index}:1" for index in indices), file=file)


class ReadOnce(LibSVMReader):
    """Spares each trainer the reading, which is not timed."""

    rows = None

    def read(self, path):
        self.rows = self.rows or super().read(path)
        return self.rows


def update_milliseconds(reader: LibSVMReader, path: Path, trainer: Trainer) -> float:
    regimen = SimpleTrainingRegimen(
        model=SparseLinearModel(src_reader=reader),
        src_file=str(path),
        batcher=InOrderBatcher(batch_size=BATCH),
        trainer=trainer,
        num_steps=UPDATES,
    )
    moments: list[float] = []
    regimen.run(TrainingContext(on_update=lambda _: moments.append(time.process_time())))
    return 1000 * statistics.median(np.diff(moments[WARM_UP:]))


def main() -> None:
    torch.set_num_threads(1)
    print("Milliseconds per update\n")
    print(f"| features | non-zeros in a batch | {' | '.join(TRAINERS)} |")
    print("|--:" * (2 + len(TRAINERS)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows"
        for width, per_row in SIZES:
            write_rows(path, width, per_row)
            reader = ReadOnce(num_features=width, classes=[0, 1])
            times = [f"{update_milliseconds(reader, path, make()):.1f}" for make in TRAINERS.values()]
            print(f"| {width:,} | {BATCH * per_row:,} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
