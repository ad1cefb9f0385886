"""Models for one example, of plain `torch.nn` modules and with no annotations, as users would write them."""

import torch
from torch import nn
from torch.nn import functional as F


class Leaf(nn.Module):
    def __init__(self, words, embed, hidden):
        super().__init__()
        self.embed, self.gates = nn.Embedding(words, embed, sparse=True), nn.Linear(embed, 3 * hidden)

    def forward(self, word):
        i, o, u = self.gates(self.embed(word)).chunk(3)
        c = torch.sigmoid(i) * torch.tanh(u)
        return torch.sigmoid(o) * torch.tanh(c), c


class Branch(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.gates = nn.Linear(2 * hidden, 5 * hidden)

    def forward(self, left_h, left_c, right_h, right_c):
        i, o, u, left, right = self.gates(torch.cat([left_h, right_h])).chunk(5)
        c = torch.sigmoid(i) * torch.tanh(u) + torch.sigmoid(left) * left_c + torch.sigmoid(right) * right_c
        return torch.sigmoid(o) * torch.tanh(c), c


class TreeLSTM(nn.Module):
    """A module for each kind of node, and a loss at every node."""

    def __init__(self, words, embed=300, hidden=150, classes=5):
        super().__init__()
        self.leaf, self.branch = Leaf(words, embed, hidden), Branch(hidden)
        self.classify = nn.Linear(hidden, classes)

    def encode(self, tree, losses):
        if tree.children:
            left, right = tree.children
            h, c = self.branch(*self.encode(left, losses), *self.encode(right, losses))
        else:
            h, c = self.leaf(torch.tensor(tree.word))
        losses.append(F.cross_entropy(self.classify(h), torch.tensor(tree.label)))
        return h, c

    def forward(self, tree):
        losses = []
        self.encode(tree, losses)
        return torch.stack(losses).sum()


class InlineTreeLSTM(nn.Module):
    """The same in one recursive method, so that every operation is a call of its own."""

    def __init__(self, words, embed=300, hidden=150, classes=5):
        super().__init__()
        self.embed, self.leaf = nn.Embedding(words, embed, sparse=True), nn.Linear(embed, 3 * hidden)
        self.branch, self.classify = nn.Linear(2 * hidden, 5 * hidden), nn.Linear(hidden, classes)

    def encode(self, tree):
        if tree.children:
            (left_h, left_c, left_loss), (right_h, right_c, right_loss) = map(self.encode, tree.children)
            i, o, u, left, right = self.branch(torch.cat([left_h, right_h])).chunk(5)
            c = torch.sigmoid(i) * torch.tanh(u) + torch.sigmoid(left) * left_c + torch.sigmoid(right) * right_c
            below = left_loss + right_loss
        else:
            i, o, u = self.leaf(self.embed(torch.tensor(tree.word))).chunk(3)
            c, below = torch.sigmoid(i) * torch.tanh(u), 0
        h = torch.sigmoid(o) * torch.tanh(c)
        return h, c, below + F.cross_entropy(self.classify(h), torch.tensor(tree.label))

    def forward(self, tree):
        return self.encode(tree)[2]


class Translator(nn.Module):
    """A BiLSTM, MLP attention and an LSTM decoder with input feeding: the built-in translator's architecture."""

    def __init__(self, source_words, target_words, size=256):
        super().__init__()
        self.source_embed, self.target_embed = nn.Embedding(source_words, size), nn.Embedding(target_words, size)
        self.encoder, self.decoder = nn.LSTM(size, size // 2, bidirectional=True), nn.LSTMCell(2 * size, size)
        self.keys, self.query = nn.Linear(size, size), nn.Linear(size, size, bias=False)
        self.score = nn.Linear(size, 1, bias=False)
        self.mix, self.output = nn.Linear(2 * size, size), nn.Linear(size, target_words)

    def forward(self, pair):
        source, target = pair
        states, (h, c) = self.encoder(self.source_embed(torch.tensor(source)))
        h, c, keys = h.view(-1), c.view(-1), self.keys(states)
        context, previous, losses = torch.zeros_like(h), 0, []
        for word in target.tolist():
            h, c = self.decoder(torch.cat([self.target_embed(torch.tensor(previous)), context]), (h, c))
            weights = torch.softmax(self.score(torch.tanh(keys + self.query(h))).squeeze(1), 0)
            context = weights @ states
            logits = self.output(torch.tanh(self.mix(torch.cat([h, context]))))
            losses.append(F.cross_entropy(logits, torch.tensor(word)))
            previous = word
        return torch.stack(losses).sum()
