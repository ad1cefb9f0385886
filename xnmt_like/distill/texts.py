"""The training text as the student reads it, and the same text as each teacher reads it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from xnmt_like.data.conllu import ConlluReader
from xnmt_like.data.corpus import Corpus, with_blank_end
from xnmt_like.data.labelled import TableReader
from xnmt_like.data.reader import Reader
from xnmt_like.data.trees import TreeReader
from xnmt_like.data.vocab import Vocab
from xnmt_like.files.errors import InputError, OptionError
from xnmt_like.files.text import is_blank, read_lines, split_tokens
from xnmt_like.models.base import Model

UnlabelledFormat = Literal["lines", "tree_phrases"]

_MIN_PHRASE_WORDS = 2


@dataclass(frozen=True)
class Lazy(Sequence[Any]):
    """Items that are made when they are asked for."""

    size: int
    make: Callable[[int], Any]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        row = range(self.size)[index]
        return list(map(self.make, row)) if isinstance(row, range) else self.make(row)


def chained(first: Sequence[Any], second: Sequence[Any]) -> Sequence[Any]:
    if not len(first) or not len(second):
        return first if len(first) else second
    return Lazy(len(first) + len(second), lambda row: first[row] if row < len(first) else second[row - len(first)])


def read_unlabelled(path: str, format: UnlabelledFormat, limit: int | None) -> list[tuple[int | None, str]]:
    """The texts, each with its line if it has one. A sample is the same at any seed, so one cache serves them all."""
    texts: list[tuple[int | None, str]]
    if format == "lines":
        texts = [(number, line) for number, line in enumerate(read_lines(path), start=1) if not is_blank(line)]
    else:
        texts = [(None, phrase) for phrase in _phrases(path)]
    if not texts:
        raise InputError("holds no text.", path)
    if limit is None or limit >= len(texts):
        return texts
    return [texts[index] for index in np.sort(np.random.default_rng(0).permutation(len(texts))[:limit])]


def _phrases(path: str) -> list[str]:
    """The distinct constituents of bracketed trees, without their labels."""
    reader = TreeReader(label_vocab=Vocab(special_tokens=False))
    reader.fill_vocabs(path)
    found: dict[str, None] = {}
    for tree in reader.read(path):
        spans: list[list[str]] = []
        for node in tree.nodes():
            first_child = len(spans) - len(node.children)
            words = [word for span in spans[first_child:] for word in span]
            spans[first_child:] = [words if node.word is None else [reader.vocab.token(node.word)]]
            if len(words) >= _MIN_PHRASE_WORDS:
                found[" ".join(words)] = None
    return list(found)


def parse_texts(reader: Reader[Any], texts: Sequence[tuple[int | None, str]], path: str | None) -> list[Any]:
    items = []
    for line, text in texts:
        try:
            items.append(reader.parse(text))
        except (ValueError, NotImplementedError) as error:
            raise InputError(str(error), path, line) from error
    return items


def count_words(reader: Reader[Any], texts: Sequence[str]) -> None:
    """Adds unlabelled text to a reader's vocabularies of words and characters."""
    tokenize = getattr(reader, "tokenize", split_tokens)
    if (vocab := getattr(reader, "vocab", None)) is not None:
        vocab.count(word for text in texts for word in tokenize(text))
    if (char_vocab := getattr(reader, "char_vocab", None)) is not None:
        char_vocab.count(letter for text in texts for word in tokenize(text) for letter in word)


def with_unlabelled(corpus: Corpus, student: Model, sources: Sequence[Any]) -> Corpus:
    """The corpus, followed by these sources. If it has targets, theirs are None."""
    reader, first_row = student.src_reader, len(corpus.sources)
    lengths = student.token_counts(sources) if hasattr(student, "token_counts") else reader.lengths(sources)  # type: ignore[operator]
    return Corpus(
        chained(corpus.sources, sources),
        None if corpus.targets is None else chained(corpus.targets, [None] * len(sources)),
        np.concatenate([corpus.rows, first_row + np.arange(len(sources))]),
        np.concatenate([corpus.src_lengths, lengths]),
        np.concatenate([corpus.trg_lengths, np.zeros_like(lengths)]),
        corpus.empty_lengths,
    )


def as_teacher_reads(theirs: Reader[Any], ours: Reader[Any], sources: Sequence[Any], path: str) -> Sequence[Any]:
    """The student's `sources` from the file `path`, row by row, as items of the teacher's reader."""
    if theirs is ours:
        return sources
    if isinstance(ours, TableReader) and isinstance(theirs, TableReader):
        if len(ours.text_columns) != len(theirs.text_columns):
            raise OptionError(
                "teacher", "One model reads pairs of texts and the other does not. Set pair_column alike."
            )
        return sources  # they hold the raw text
    if isinstance(ours, TableReader):
        return Lazy(len(sources), lambda row: theirs.parse(" ".join(sources[row].texts)))
    if isinstance(ours, ConlluReader):  # a space inside a word must not split it
        return Lazy(
            len(sources), lambda row: theirs.parse(" ".join(f.replace(" ", "\xa0") for f in sources[row].forms))
        )
    if isinstance(theirs, TableReader | ConlluReader):
        items: Sequence[Any] = parse_texts(theirs, list(enumerate(read_lines(path), start=1)), path)
    else:
        items = theirs.read(path)
    if len(items) > len(sources):
        raise InputError(
            f"holds {len(items)} examples for the teacher's reader, but {len(sources)} for the student's.", path
        )
    return with_blank_end(theirs, path, items, len(sources))[0]
