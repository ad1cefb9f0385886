"""A word table that starts from pretrained vectors."""

import logging
import math
import os
from typing import Any

import torch

from xnmt_like.config import InputFile, register
from xnmt_like.config.registry import options_of
from xnmt_like.data.reader import Reader
from xnmt_like.data.vocab import Vocab
from xnmt_like.files.errors import InputError, OptionError
from xnmt_like.files.text import read_lines, split_tokens
from xnmt_like.nn.embedders import SimpleWordEmbedder
from xnmt_like.nn.sizes import size_of

_log = logging.getLogger(__name__)


@register
class PretrainedSimpleWordEmbedder(SimpleWordEmbedder):
    """A word table that starts from a file of vectors, and is trained further.

    Words that the file lacks start uniform in ±√(6 / (words + emb_dim)).

    Args:
        filename: Vectors in fastText's text format: a line `count size`, then a line `word v1 v2 ...` for each word.
            In a saved model it is null, as the vectors are among the weights.
        vocab: The words to look up.
        src_reader: Gives them if `vocab` does not. A model hands its own to its source embedder.
        trg_reader: Likewise, for a decoder's embedder.
    """

    def __init__(
        self,
        *,
        filename: InputFile | None,
        vocab: Vocab | None = None,
        src_reader: Reader[Any] | None = None,
        trg_reader: Reader[Any] | None = None,
        **options: Any,
    ) -> None:
        words = vocab or size_of(src_reader or trg_reader, "vocab")
        if words is None:
            raise OptionError("vocab", "Vectors are looked up by word. Give vocab, or a reader that has one.")
        super().__init__(vocab=words, vocab_size=None, param_init=None, **options)
        bound = math.sqrt(6 / (self.vocab_size + self.emb_dim))
        with torch.no_grad():
            self.weight.uniform_(-bound, bound)
            if filename is not None:
                vectors = _read_vectors(filename, words, self.emb_dim)
                self.weight[list(vectors)] = torch.stack(list(vectors.values()))
                _log.info("%s has vectors for %d of the %d words.", filename, len(vectors), self.vocab_size)

    def saved_options(self, folder: str | os.PathLike[str], name: str) -> dict[str, Any]:
        return options_of(self) | {"filename": None}


def _read_vectors(path: str, vocab: Vocab, size: int) -> dict[int, torch.Tensor]:
    """The vectors of the vocabulary's words, by id. Of a repeated word the first counts, as the more frequent."""
    vectors: dict[int, torch.Tensor] = {}
    promised, count = None, 0
    for number, line in enumerate(read_lines(path), start=1):
        if not (fields := split_tokens(line)):
            continue
        if promised is None and count == 0 and len(fields) == 2 and all(map(str.isdecimal, fields)):
            promised = int(fields[0])
            if int(fields[1]) != size:
                message = f"the vectors have {fields[1]} numbers, but emb_dim is {size}. Set emb_dim: {fields[1]}."
                raise InputError(message, path, number)
            continue
        count += 1
        if len(fields) != size + 1:
            message = f"a word and {size} numbers (emb_dim) are needed, with spaces between; found {len(fields) - 1}."
            raise InputError(message, path, number)
        if fields[0] in vocab and vocab.id(fields[0]) not in vectors:
            vectors[vocab.id(fields[0])] = _parse_vector(fields[1:], path, number)
    if promised is not None and count != promised:
        raise InputError(f"has {count} vectors, but its header says {promised}. Is it whole? Correct the header.", path)
    if not vectors:
        raise InputError("has no vector for any word of the vocabulary. Is it for this language and tokenizer?", path)
    return vectors


def _parse_vector(fields: list[str], path: str, number: int) -> torch.Tensor:
    try:
        vector = torch.tensor([float(field) for field in fields])
    except ValueError as error:
        raise InputError(f"{error}. Write numbers with a decimal point, as in -0.25.", path, number) from error
    if not vector.isfinite().all():
        raise InputError("the vector has a number that is not finite. Correct or remove it.", path, number)
    return vector
