"""Cuts calls into groups and puts the groups in order.

The classes of calls form a small graph whose cycles are the loops and recursions of the user's code. A class outside
any cycle waits until all its calls are ready and runs once; so the losses at all nodes of all trees are one group.
A cycle runs in rounds, each of which goes through its classes in order and runs the calls that are ready.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def schedule(classes: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of the calls of each group. Edges lead from `sources` to `targets`, which must be in order."""
    present = np.flatnonzero(np.bincount(classes))
    classes, count = np.searchsorted(present, classes), len(present)
    source_classes, target_classes = classes[sources], classes[targets]
    rank, component = _order_classes(count, _distinct(source_classes * count + target_classes, count * count))
    in_cycle = component[source_classes] == component[target_classes]
    waits_a_round = rank[source_classes[in_cycle]] >= rank[target_classes[in_cycle]]
    rounds = [0] * len(classes)
    edges = zip(sources[in_cycle].tolist(), targets[in_cycle].tolist(), waits_a_round.tolist(), strict=True)
    for source, target, wait in edges:
        if (earliest := rounds[source] + wait) > rounds[target]:
            rounds[target] = earliest
    times = (component[classes] * len(classes) + np.fromiter(rounds, np.int64, len(rounds))) * count + rank[classes]
    order = times.argsort(kind="stable")
    bounds = np.flatnonzero(np.diff(times[order])) + 1
    return (order[start:stop] for start, stop in pairwise([0, *bounds.tolist(), len(order)]))


def _distinct(numbers: np.ndarray, limit: int) -> list[int]:
    return (np.flatnonzero(np.bincount(numbers)) if limit <= 8 * len(numbers) else np.unique(numbers)).tolist()


def _order_classes(count: int, edges: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Kosaraju's algorithm. Gives each class's rank in reverse postorder, and its strongly connected component."""
    successors: list[list[int]] = [[] for _ in range(count)]
    predecessors: list[list[int]] = [[] for _ in range(count)]
    for edge in edges:
        source, target = divmod(edge, count)
        successors[source].append(target)
        predecessors[target].append(source)
    seen = [False] * count
    order = [node for start in range(count) for node in _postorder(start, successors, seen)][::-1]
    rank, component = np.empty(count, np.int64), [0] * count
    rank[order] = np.arange(count)
    seen = [False] * count
    for number, start in enumerate(order):
        for node in _postorder(start, predecessors, seen):
            component[node] = number
    return rank, np.array(component)


def _postorder(start: int, neighbours: list[list[int]], seen: list[bool]) -> Iterator[int]:
    if seen[start]:
        return
    seen[start] = True
    path = [(start, iter(neighbours[start]))]
    while path:
        for node in path[-1][1]:
            if not seen[node]:
                seen[node] = True
                path.append((node, iter(neighbours[node])))
                break
        else:
            yield path.pop()[0]
