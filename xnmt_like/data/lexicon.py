"""A table of word translation probabilities."""

import logging
import math
import os
from collections.abc import Sequence

import numpy as np

from xnmt_like.data.vocab import Vocab
from xnmt_like.files.atomic import write_file
from xnmt_like.files.errors import InputError
from xnmt_like.files.text import read_lines, split_tokens

logger = logging.getLogger(__name__)

_ROUNDING = 0.01  # how far above 1 the rounded probabilities of a word may add up without a warning


class Lexicon:
    """p(target word | source word), from lines `target source probability`.

    What a source word's probabilities lack of 1 goes to `<unk>`, and special tokens translate to themselves.
    """

    def __init__(self, path: str | os.PathLike[str], src_vocab: Vocab, trg_vocab: Vocab) -> None:
        self._src_vocab, self._trg_vocab = src_vocab, trg_vocab
        self._entries = {  # source id -> target ids and their probabilities
            source: (np.array(list(targets)), np.array(list(targets.values())))
            for source, targets in _read_entries(path, src_vocab, trg_vocab).items()
        }
        if not self._entries:
            advice = "Each line must read `target source probability`: are the two words the other way round?"
            raise InputError(f"has no line whose words are both in the vocabularies. {advice}", path)
        if over := [source for source, (_, shares) in self._entries.items() if shares.sum() > 1 + _ROUNDING]:
            message = "%s: the probabilities of %d source words, such as %r, add up to over 1 and are scaled down."
            logger.warning(message, path, len(over), src_vocab.token(over[0]))

    def distributions(self, sources: Sequence[int]) -> np.ndarray:
        """(sources, target vocabulary), each row adding up to 1."""
        table = np.zeros((len(sources), len(self._trg_vocab)), dtype=np.float32)
        for row, source in zip(table, sources, strict=True):
            if source in (Vocab.BOS, Vocab.EOS):
                row[source] = 1
            elif source in self._entries:
                targets, shares = self._entries[source]
                row[targets] = shares / max(1, shares.sum())
            row[self._trg_vocab.unk] += max(0, 1 - row.sum())
        return table

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes the lines that concern the vocabularies."""
        lines = (
            f"{self._trg_vocab.token(target)} {self._src_vocab.token(source)} {share!r}\n"
            for source, (targets, shares) in self._entries.items()
            for target, share in zip(targets.tolist(), shares.tolist(), strict=True)
        )
        write_file(path, "".join(lines))


def _read_entries(path: str | os.PathLike[str], src_vocab: Vocab, trg_vocab: Vocab) -> dict[int, dict[int, float]]:
    entries: dict[int, dict[int, float]] = {}
    for number, line in enumerate(read_lines(path), start=1):
        if not (fields := split_tokens(line)):
            continue
        if len(fields) != 3:
            raise InputError(f"a line must read `target source probability`, not {line[:60]!r}.", path, number)
        target, source, share = trg_vocab.id(fields[0]), src_vocab.id(fields[1]), _probability(fields[2], path, number)
        if target == trg_vocab.unk or source in (Vocab.BOS, Vocab.EOS, src_vocab.unk):
            continue
        if entries.setdefault(source, {}).setdefault(target, share) != share:
            raise InputError(f"{fields[0]} {fields[1]} already has another probability. Keep one line.", path, number)
    return entries


def _probability(text: str, path: str | os.PathLike[str], number: int) -> float:
    try:
        share = float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        advice = "Write a number from 0 to 1 with a decimal point, not a logarithm or a count."
        raise InputError(f"{text[:40]!r} is not a probability. {advice}", path, number)
    return share
