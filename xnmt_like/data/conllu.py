"""Tagged sentences in CoNLL-U, the format of Universal Dependencies."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal

import numpy as np

from xnmt_like.config import DefaultComponent, register
from xnmt_like.data.plain_text import Sentences
from xnmt_like.data.reader import Reader
from xnmt_like.data.vocab import Vocab
from xnmt_like.files.errors import InputError
from xnmt_like.files.text import read_lines, split_tokens

_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")


@dataclass(frozen=True, eq=False)
class TaggedSentence:
    """A sentence, with no end token. Its length is its number of words, and its arrays are int64."""

    forms: tuple[str, ...]
    words: np.ndarray  # (words,)
    chars: tuple[np.ndarray, ...]  # for each word, (characters,)
    tags: np.ndarray | None  # (words,); None for a line of plain text

    def __len__(self) -> int:
        return len(self.forms)


@register
class ConlluReader(Reader[TaggedSentence]):
    """Reads the words and tags of CoNLL-U. Comments, ranges (`3-4`) and empty nodes (`8.1`) are skipped.

    Args:
        vocab: Gives each word its id.
        char_vocab: Gives each character its id.
        tag_vocab: Gives each tag its id. With `special_tokens`, a tag unseen in training is `<unk>`, not an error.
        tag_column: Which column holds the tags.
    """

    def __init__(
        self,
        *,
        vocab: Annotated[Vocab | None, DefaultComponent(Vocab)] = None,
        char_vocab: Annotated[Vocab | None, DefaultComponent(Vocab)] = None,
        tag_vocab: Annotated[Vocab | None, DefaultComponent(Vocab, special_tokens=False)] = None,
        tag_column: Literal["upos", "xpos", "feats", "deprel"] = "upos",
    ) -> None:
        self.vocab, self.char_vocab = vocab or Vocab(), char_vocab or Vocab()
        self.tag_vocab, self.tag_column = tag_vocab or Vocab(special_tokens=False), tag_column

    def parse(self, line: str) -> TaggedSentence:
        """A sentence to be tagged: its words with spaces between them."""
        return self._sentence(split_tokens(line), None)

    def read(self, path: str | os.PathLike[str]) -> Sequence[TaggedSentence]:
        texts: list[str] = []

        def tag_ids() -> Iterator[list[int]]:
            for forms, tags in _read_sentences(path, self.tag_column, self.tag_vocab.id):
                texts.append("\t".join(forms))
                yield tags

        return _Treebank(texts, Sentences(tag_ids()), self._sentence)

    def fill_vocabs(self, path: str | os.PathLike[str]) -> None:
        for forms, tags in _read_sentences(path, self.tag_column, str):
            self.vocab.count(forms)
            self.char_vocab.count("".join(forms))
            self.tag_vocab.count(tags)

    def lengths(self, items: Sequence[TaggedSentence]) -> np.ndarray:
        return items.tags.lengths if isinstance(items, _Treebank) else super().lengths(items)

    def format(self, tags: Iterable[Any]) -> str:
        """The line for these ids of tags."""
        return " ".join(self.tag_vocab.token(int(tag)) for tag in tags)

    def _sentence(self, forms: list[str], tags: np.ndarray | None) -> TaggedSentence:
        letters = np.array(self.char_vocab.ids("".join(forms)), dtype=np.int64)
        chars, start = [], 0
        for form in forms:
            chars.append(letters[start : start + len(form)])
            start += len(form)
        return TaggedSentence(tuple(forms), np.array(self.vocab.ids(forms), dtype=np.int64), tuple(chars), tags)


@dataclass(frozen=True)
class _Treebank(Sequence[TaggedSentence]):
    """Keeps one string a sentence, and makes its many small arrays only when it is asked for."""

    texts: list[str]
    tags: Sentences
    make: Callable[[list[str], np.ndarray], TaggedSentence]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        return self.make(self.texts[index].split("\t"), self.tags[index])


def _read_sentences(
    path: str | os.PathLike[str], tag_column: str, convert_tag: Callable[[str], Any]
) -> Iterator[tuple[list[str], list[Any]]]:
    forms: list[str] = []
    tags: list[Any] = []
    for number, line in enumerate(chain(read_lines(path), [""]), start=1):
        line = line.strip(" ")
        if not line and forms:
            yield forms, tags
            forms, tags = [], []
        elif line and not line.startswith("#"):
            try:
                if (word := _parse_word(line, len(forms) + 1, tag_column)) is not None:
                    forms.append(word[0])
                    tags.append(convert_tag(word[1]))
            except ValueError as error:
                raise InputError(str(error), path, number) from error


def _parse_word(line: str, position: int, tag_column: str) -> tuple[str, str] | None:
    cells = line.split("\t")
    if len(cells) < len(_COLUMNS) or any(cell.strip(" ") for cell in cells[len(_COLUMNS) :]):
        raise ValueError(f"a line of CoNLL-U has 10 columns with tabs between them, but this one has {len(cells)}.")
    id, form, tag = cells[0].strip(" "), cells[1].strip(" "), cells[_COLUMNS.index(tag_column)].strip(" ")
    if id != str(position):
        if _RANGE_OR_EMPTY_NODE.fullmatch(id):
            return None
        raise ValueError(
            f"this is word {position} of its sentence, but its ID is {id[:20]!r}. Is a line missing, or the blank "
            "line that ends a sentence?"
        )
    if not form or not tag or " " in tag:
        raise ValueError(f"a word needs a FORM, and one tag without spaces in {tag_column.upper()}.")
    if tag == "_" and tag_column in ("upos", "deprel"):
        raise ValueError(f"this word has no {tag_column.upper()} tag. Tag it, or choose another tag_column.")
    return form, tag
