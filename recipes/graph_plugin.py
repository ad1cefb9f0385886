"""A reader, a graph network and a metric of one's own, for graph.yaml.

The task is to count the edges of a coloured graph whose ends have the same colour.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from xnmt_like import Count, LayerDim, Metric, Model, Reader, register

COLOURS = ("red", "green", "blue")


class Graph(NamedTuple):
    colours: list[int]  # of each node
    edges: list[tuple[int, int]]
    clashes: int | None  # the answer, where it is known


@register
class GraphReader(Reader[Graph]):
    """Reads JSON Lines such as {"colours": ["red", "red"], "edges": [[0, 1]], "clashes": 1}."""

    def parse(self, line: str) -> Graph:
        record = json.loads(line)  # a ValueError is reported with the file and the line
        try:
            colours = [COLOURS.index(colour) for colour in record["colours"]]
            edges = [(int(a), int(b)) for a, b in record["edges"]]
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"a graph needs `colours`, each one of {COLOURS}, and `edges`, each a pair.") from error
        if not all(0 <= node < len(colours) for edge in edges for node in edge):
            raise ValueError(f"an edge must join two of the nodes 0 to {len(colours) - 1}.")
        return Graph(colours, edges, record.get("clashes"))


@register
class GraphNetwork(Model):
    """Passes messages along the edges (Gilmer et al., 2017), and adds up a number from each node.

    Args:
        rounds: How often messages are passed.
    """

    def __init__(self, *, src_reader: GraphReader, dim: LayerDim = 32, rounds: Count = 2) -> None:
        super().__init__()
        self.src_reader, self.rounds = src_reader, rounds
        self.embed = nn.Embedding(len(COLOURS), dim)
        self.message = nn.Sequential(nn.Linear(2 * dim, dim), nn.ReLU())
        self.update = nn.Linear(dim, dim)
        self.readout = nn.Linear(dim, 1)

    def count(self, graph: Graph) -> Tensor:
        device = self.device
        both_ways = graph.edges + [(b, a) for a, b in graph.edges]
        senders, receivers = torch.tensor(both_ways, dtype=torch.int64, device=device).view(-1, 2).t()
        states = self.embed(torch.tensor(graph.colours, dtype=torch.int64, device=device))  # (nodes, dim)
        for _ in range(self.rounds):
            messages = self.message(torch.cat([states[senders], states[receivers]], dim=1))  # (2 * edges, dim)
            states = states + self.update(messages.new_zeros(states.shape).index_add(0, receivers, messages))
        return self.readout(states).sum()

    def forward(self, example: Graph) -> Tensor:
        return (self.count(example) - example.clashes) ** 2

    def generate(self, source: Graph) -> str:
        return f"{self.count(source).item():.2f}"

    def reference(self, source: Graph) -> str:
        return str(source.clashes)


@register
class MeanError(Metric):
    """`mean_error`: the mean absolute difference between numbers."""

    name = "mean_error"
    higher_is_better = False

    def score(self, hypotheses: Sequence[str], references: Sequence[str]) -> float:
        return sum(abs(float(a) - float(b)) for a, b in zip(hypotheses, references, strict=True)) / len(references)
