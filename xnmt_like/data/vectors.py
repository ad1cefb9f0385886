"""Word vectors in fastText's text format, with or without its header `count size`."""

import numpy as np

from xnmt_like.data.vocab import Vocab
from xnmt_like.files.errors import InputError
from xnmt_like.files.text import read_lines, split_tokens


def read_vectors(path: str, vocab: Vocab, size: int) -> dict[int, np.ndarray]:
    """The vectors of the vocabulary's words, by id. Of a repeated word the first counts, as the more frequent."""
    vectors: dict[int, np.ndarray] = {}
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


def _parse_vector(fields: list[str], path: str, number: int) -> np.ndarray:
    try:
        vector = np.array([float(field) for field in fields], dtype=np.float32)
    except ValueError as error:
        raise InputError(f"{error}. Write numbers with a decimal point, as in -0.25.", path, number) from error
    if not np.isfinite(vector).all():
        raise InputError("the vector has a number that is not finite. Correct or remove it.", path, number)
    return vector
