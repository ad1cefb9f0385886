"""A reader that is saved with its model gives the same ids afterwards."""

import pytest
from support.saved_forms import write

from xnmt_like.config import describe, rebuild
from xnmt_like.data.conllu import ConlluReader
from xnmt_like.data.plain_text import PlainTextReader
from xnmt_like.data.trees import TreeReader
from xnmt_like.data.vocab import Vocab


@pytest.mark.parametrize(
    ("make", "text", "ids"),
    [
        (lambda: PlainTextReader(vocab=Vocab(min_freq=2)), "a b b\n", list),
        (lambda: TreeReader(lowercase=True), "(1 (2 A) (3 b))\n", lambda tree: tree.words()),
        (ConlluReader, "1\tab\t_\tX\t_\t_\t_\t_\t_\t_\n", lambda item: [*item.words, *item.chars[0], *item.tags]),
    ],
    ids=["text", "trees", "conllu"],
)
def test_a_rebuilt_reader_has_its_vocabularies(tmp_path, make, text, ids):
    reader, path = make(), write(tmp_path / "train", text)
    reader.fill_vocabs(path)
    rebuilt = rebuild(write(tmp_path / "reader.yaml", describe(reader, tmp_path)))
    assert ids(rebuilt.read(path)[0]) == ids(reader.read(path)[0])
