"""Times small per-example models of many kinds under `batch_map` and in the plain loop, forward and backward.

    python benchmarks/user_models.py [NAME...]

Every window has 64 new random examples of different sizes. The two losses are compared too.
"""

import argparse
import random
import statistics
import time

import torch
from torch import nn
from torch.nn import functional as F

from xnmt_like.autobatch import BatchReport, batch_map

SIZE, WORDS, LABELS, WINDOW = 64, 1000, 8, 64


def sentence(rng):
    length = rng.randint(5, 30)
    return [rng.randrange(WORDS) for _ in range(length)], [rng.randrange(LABELS) for _ in range(length)]


def graph(rng):
    nodes = rng.randint(5, 30)
    edges = [(rng.randrange(nodes), rng.randrange(nodes)) for _ in range(rng.randint(nodes, 3 * nodes))]
    return [rng.randrange(WORDS) for _ in range(nodes)], edges, rng.randrange(LABELS)


class Base(nn.Module):
    example = staticmethod(sentence)

    def __init__(self):
        super().__init__()
        self.embed, self.output = nn.Embedding(WORDS, SIZE), nn.Linear(SIZE, LABELS)
        self.layers = nn.ModuleList(nn.Linear(SIZE, SIZE) for _ in range(3))
        self.gru, self.lstm = nn.GRUCell(SIZE, SIZE), nn.LSTM(SIZE, SIZE // 2, bidirectional=True)

    def classify(self, vector, label):
        return F.cross_entropy(self.output(vector).unsqueeze(0), torch.tensor([label]))


class MessagePassing(Base):
    example = staticmethod(graph)

    def forward(self, example):
        nodes, edges, label = example
        sources, targets = torch.tensor(edges).t()
        h = self.embed(torch.tensor(nodes))
        for layer in self.layers:
            messages = torch.zeros(len(nodes), SIZE)
            messages.index_add_(0, targets, torch.relu(layer(h))[sources])
            h = self.gru(messages, h)
        return self.classify(h.mean(0), label)


class DenseGraph(Base):
    example = staticmethod(graph)

    def forward(self, example):
        nodes, edges, label = example
        adjacency = torch.eye(len(nodes))
        adjacency[tuple(torch.tensor(edges).t())] = 1
        adjacency = adjacency / adjacency.sum(1, keepdim=True)
        h = self.embed(torch.tensor(nodes))
        for layer in self.layers:
            h = torch.relu(adjacency @ layer(h)) + h
        return self.classify(h.max(0).values, label)


class NodeByNode(Base):
    example = staticmethod(graph)

    def forward(self, example):
        nodes, edges, label = example
        h = [self.embed(torch.tensor(node)) for node in nodes]
        neighbours = [[node] + [a for a, b in edges if b == node] for node in range(len(nodes))]
        for layer in self.layers[:2]:
            h = [torch.tanh(layer(sum(h[other] for other in others) / len(others))) for others in neighbours]
        return self.classify(torch.stack(h).sum(0), label)


class TextCNN(Base):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv1d(SIZE, SIZE // 2, width) for width in (3, 4))

    def forward(self, example):
        x = self.embed(torch.tensor(example[0])).t().unsqueeze(0)
        maps = [F.relu(convolution(x)) for convolution in self.convolutions]
        return self.classify(torch.cat([F.max_pool1d(each, each.size(2)).view(-1) for each in maps]), example[1][0])


class SelfAttention(Base):
    def forward(self, example):
        x = self.embed(torch.tensor(example[0]))
        queries, keys, values = (layer(x) for layer in self.layers)
        x = x + torch.softmax(queries @ keys.T / SIZE**0.5, dim=-1) @ values
        return F.cross_entropy(self.output(F.layer_norm(x, (SIZE,))), torch.tensor(example[1]))


class Transformer(Base):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(SIZE, 4, 2 * SIZE, dropout=0.0, batch_first=True)

    def forward(self, example):
        return self.classify(self.encoder(self.embed(torch.tensor([example[0]])))[0].mean(0), example[1][0])


class CRF(Base):
    def __init__(self):
        super().__init__()
        self.transitions = nn.Parameter(torch.randn(LABELS, LABELS))

    def forward(self, example):
        words, tags = example
        emissions = self.output(self.lstm(self.embed(torch.tensor(words)))[0])
        alpha, gold = emissions[0], emissions[0, tags[0]]
        for step in range(1, len(words)):
            alpha = torch.logsumexp(alpha.unsqueeze(1) + self.transitions, 0) + emissions[step]
            gold = gold + self.transitions[tags[step - 1], tags[step]] + emissions[step, tags[step]]
        return torch.logsumexp(alpha, 0) - gold


class ArcScorer(Base):
    def forward(self, example):
        words, tags = example
        states = self.lstm(self.embed(torch.tensor(words)).unsqueeze(1))[0].squeeze(1)
        scores = self.layers[0](states).tanh() @ self.layers[1].weight @ self.layers[2](states).tanh().t()
        return F.cross_entropy(scores, torch.tensor(tags) % len(words))


class ShiftReduce(Base):
    """Follows its own decisions, so it asks for a value at every step."""

    def forward(self, example):
        buffer, stack, loss = list(self.embed(torch.tensor(example[0]))), [], 0
        while buffer or len(stack) > 1:
            shifts = len(stack) < 2
            if buffer and not shifts:
                scores = F.log_softmax(self.output(self.layers[0](stack[-1]) + buffer[-1])[:2], dim=0)
                action = scores.argmax().item()
                loss, shifts = loss - scores[action], action == 0
            stack.append(buffer.pop() if shifts else self.gru(stack.pop(), stack.pop()))
        return loss + self.classify(stack[0], example[1][0])


class GreedyDecoder(Base):
    def forward(self, example):
        states = self.embed(torch.tensor(example[0]))
        h, word, loss = states.mean(0), 0, torch.zeros(())
        for tag in example[1]:
            h = self.gru(self.embed(torch.tensor(word)) + torch.softmax(states @ h, 0) @ states, h)
            logits = self.output(h)
            loss += F.cross_entropy(logits, torch.tensor(tag))
            word = int(logits.argmax())
        return loss


def timed(model, losses_of):
    model.zero_grad()
    start = time.perf_counter()
    loss = torch.stack(losses_of()).sum()
    loss.backward()
    return time.perf_counter() - start, loss.item()


def compare(model, windows, verbose):
    rng, report, rows = random.Random(1), BatchReport(), []
    for _ in range(windows):
        examples = [model.example(rng) for _ in range(WINDOW)]
        loop, expected = timed(model, lambda: [model(example) for example in examples])  # noqa: B023
        batched, loss = timed(model, lambda: batch_map(model, examples, report=report))  # noqa: B023
        if abs(loss - expected) > 1e-3 * abs(expected):
            raise SystemExit(f"{type(model).__name__}: the loss is {loss}, but {expected} in the loop.")
        rows.append((loop, batched))
    loop, batched = (statistics.median(column) for column in zip(*rows[1:], strict=True))
    first = rows[0][0] / rows[0][1]
    print(f"{type(model).__name__:16}{loop * 1e3:8.1f}{batched * 1e3:12.1f}{loop / batched:9.1f}x{first:13.1f}x")
    if verbose:
        print(report.describe())


def main():
    models = {model.__name__: model for model in Base.__subclasses__()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(models)}; by default all")
    parser.add_argument("--windows", type=int, default=6, help="the median over all but the first is shown")
    parser.add_argument("--verbose", action="store_true", help="print the batcher's reports")
    args = parser.parse_args()
    print(f"{'model':16}{'loop ms':>8}{'batched ms':>12}{'speed':>10}{'first window':>14}")
    for name in args.names or models:
        torch.manual_seed(1)
        compare(models[name](), args.windows, args.verbose)


if __name__ == "__main__":
    main()
