"""Seeded random programs, which take another path for each example, give the plain loop's values and gradients."""

import random

import pytest
import torch
from support.batching import assert_like_loop
from torch import nn
from torch.nn import functional as F

D = 4


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2 * D, 2 * D)

    def forward(self, a, b):
        gate, value = self.linear(torch.cat([a, b], -1)).chunk(2, -1)
        return torch.sigmoid(gate) * value.tanh()


class Program(nn.Module):
    """Steps act on a pool of vectors and a pool of matrices. All examples share the steps, but skip different ones."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.linear, self.gate = nn.Embedding(9, D), nn.Linear(D, D), Gate()
        self.cell, self.gru, self.weight = nn.LSTMCell(D, D), nn.GRU(D, D), nn.Parameter(torch.randn(D, D) / 2)
        rng = random.Random(seed)
        names = sorted(name for name in dir(self) if name.startswith("step_"))
        self.steps = rng.choices(rng.sample(names, 8), k=14)

    def forward(self, seed):
        rng = random.Random(seed)
        vectors = [self.embed(torch.tensor(rng.randrange(9))), torch.full((D,), rng.random())]
        matrices = [self.embed(torch.tensor([rng.randrange(9) for _ in range(rng.randint(1, 6))]))]
        for name in self.steps:
            if rng.random() < 0.8:
                result = getattr(self, name)(rng.choice(vectors), rng.choice(vectors), rng.choice(matrices), rng)
                (vectors if result.dim() == 1 else matrices).append(result)
        return {"vectors": vectors, "rest": (matrices, torch.stack(vectors).sum(), len(vectors))}

    def step_arithmetic(self, a, b, m, rng):
        return (a * b + rng.random() - b / 3).tanh()

    def step_layer(self, a, b, m, rng):
        return F.gelu(self.linear(rng.choice([a, m])))

    def step_cell(self, a, b, m, rng):
        return self.gate(a, b)

    def step_lstm(self, a, b, m, rng):
        state = None
        for row in m:
            state = self.cell(row, state)
        return state[rng.randrange(2)]

    def step_gru(self, a, b, m, rng):
        return self.gru(m, a[None])[0]

    def step_weight(self, a, b, m, rng):
        return rng.choice([a, m]) @ (self.weight.t() * 0.5) + self.weight[rng.randrange(D)]

    def step_recurse(self, a, b, m, rng, depth=3):
        if not depth or rng.random() < 0.3:
            return a
        return self.gate(self.step_recurse(a, b, m, rng, depth - 1), self.step_recurse(b, a, m, rng, depth - 1))

    def step_attend(self, a, b, m, rng):
        return torch.softmax(m @ a, 0) @ m

    def step_self_attend(self, a, b, m, rng):
        return (m @ m.t()).softmax(1) @ m

    def step_pool(self, a, b, m, rng):
        return rng.choice([m.mean, m.logsumexp, m.sum])(0).tanh()

    def step_broadcast(self, a, b, m, rng):
        return m * a.sigmoid() / (1 + m.pow(2).sum(1, keepdim=True))

    def step_grow(self, a, b, m, rng):
        return torch.cat([m[:3], torch.stack([a, b][: rng.randint(1, 2)])])

    def step_view(self, a, b, m, rng):
        return rng.choice([lambda: m[rng.randrange(len(m))], lambda: m[len(m) // 2 :], lambda: a.view(1, D)])()

    def step_messages(self, a, b, m, rng):
        edges = rng.randrange(6)
        sources, targets = (torch.tensor(rng.choices(range(len(m)), k=edges), dtype=torch.long) for _ in range(2))
        return torch.zeros(len(m), D).index_add_(0, targets, m[sources])

    def step_accumulate(self, a, b, m, rng):
        total = torch.zeros(D)
        for _ in range(rng.randint(0, 3)):
            total += a
            total *= 0.5
        return total

    def step_write_rows(self, a, b, m, rng):
        table = m + 1
        table[rng.randrange(len(m))] = a
        table[0] += b
        return table

    def step_write_through_view(self, a, b, m, rng):
        table = m + a
        row = table[-1]
        row -= b
        table += 1
        return rng.choice([row, table])

    def step_branch(self, a, b, m, rng):
        return self.linear(a) if a.sum() > b.sum() + 0.01 else self.embed(b.detach().cumsum(0).argmax())

    def step_filter(self, a, b, m, rng):
        return a + m[m > 0.01].sum()

    def step_no_grad(self, a, b, m, rng):
        with torch.no_grad():
            scale = self.linear(a).tanh()
        return b * scale + a.detach()

    def step_loss(self, a, b, m, rng):
        return a * F.cross_entropy(m, torch.tensor(rng.choices(range(D), k=len(m)))).tanh()


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_equals_the_loop(seed):
    report = assert_like_loop(Program(seed), range(100 * seed, 100 * seed + 8))
    assert not [reason for _, _, reason in report.alone if reason.startswith("failed")]


@pytest.mark.parametrize("seed", range(60, 70))
def test_a_random_program_equals_the_loop_without_gradients(seed):
    with torch.inference_mode() if seed % 2 else torch.no_grad():
        report = assert_like_loop(Program(seed), range(100 * seed, 100 * seed + 8))
    assert not [reason for _, _, reason in report.alone if reason.startswith("failed")]
