"""Writes the random coloured graphs beside this file: python recipes/graph/generate.py"""

import itertools
import json
import random
from pathlib import Path


def make_graph(rng: random.Random) -> dict:
    colours = rng.choices(["red", "green", "blue"], k=rng.randint(3, 12))
    pairs = list(itertools.combinations(range(len(colours)), 2))
    edges = sorted(rng.sample(pairs, rng.randint(1, min(len(pairs), 2 * len(colours)))))
    return {"colours": colours, "edges": edges, "clashes": sum(colours[a] == colours[b] for a, b in edges)}


if __name__ == "__main__":
    rng = random.Random(1)
    for name, size in (("train", 320), ("dev", 50), ("test", 50)):
        lines = [json.dumps(make_graph(rng), separators=(",", ":")) + "\n" for _ in range(size)]
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(lines))
