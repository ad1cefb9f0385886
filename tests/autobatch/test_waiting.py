"""Examples that ask for values."""

import random

import pytest
import torch
from support.batching import assert_like_loop
from torch import nn

WORDS = list(range(12))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.cell, self.output = nn.Embedding(12, 4), nn.GRUCell(4, 4), nn.Linear(4, 12)

    def step(self, word, state):
        state = self.cell(self.embed(torch.tensor(word)), state)
        return self.output(state).argmax().item(), state

    def forward(self, word):
        state, words = None, []
        for _ in range(2 + word % 3):
            word, state = self.step(word, state)
            words.append(word)
        return words, state


def test_a_greedy_decoder_is_batched():
    report = assert_like_loop(Decoder(), WORDS)
    assert not report.alone
    assert report.groups_run == 4 * (1 + 4)  # the first example's first step, and then four steps of all others


def test_each_example_keeps_its_own_grad_mode_and_autocast():
    decoder = Decoder()

    def function(word):
        contexts = [torch.no_grad(), torch.enable_grad(), torch.autocast("cpu", torch.bfloat16)]
        with contexts[word % 3]:
            _, state = decoder.step(word, None)
            return decoder.output(state), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    assert_like_loop(function, WORDS, decoder.parameters(), tolerance=0.05)


def test_an_attribute_set_for_one_example_is_its_own():
    class Remembering(Decoder):
        def forward(self, word):
            self.memory = self.embed(torch.tensor(word))
            self.last, state = self.step(word, None)
            return self.step(self.last, state)[1] + self.memory

    decoder = Remembering()
    assert assert_like_loop(decoder, WORDS).helped
    torch.testing.assert_close(decoder.memory, decoder.embed.weight[11])


def test_a_cell_sees_the_setting_of_its_own_example():
    class Scale(nn.Module):
        def forward(self, x):
            return x * self.factor

    decoder, scale = Decoder(), Scale()

    def function(word):
        scale.factor = word // 3
        return scale(decoder.step(word, scale(decoder.step(word, None)[1]))[1])

    assert assert_like_loop(function, WORDS, decoder.parameters()).helped


def test_an_attribute_that_examples_hand_on_is_read_in_order():
    class Counting(Decoder):
        def forward(self, word):
            _, state = self.step(word, None)
            self.count += 1
            return self.step(word, state)[1] * self.count

    decoder = Counting()
    assert_like_loop(decoder, WORDS, reset=lambda: setattr(decoder, "count", 0))
    assert decoder.count == 12


@pytest.mark.parametrize("shared", ["random", "list", "object", "iterator"])
def test_examples_that_share_other_state_run_in_order_and_are_reported(shared):
    class Box:
        value = 0

    decoder, log, box = Decoder(), [], Box()

    numbers = []

    def draw():
        if shared == "iterator":
            return next(numbers[0])
        if shared == "list":
            log.append(0)
        box.value += shared == "object"
        return random.random() if shared == "random" else len(log) + box.value

    def function(word):
        before = draw()
        return decoder.step(word, None)[1] * before + draw()

    def reset():
        random.seed(0)
        log.clear()
        numbers[:] = [iter(range(99))] if shared == "iterator" else []
        box.value = 0

    report = assert_like_loop(function, WORDS, decoder.parameters(), reset=reset)
    assert "that examples share" in report.describe()
