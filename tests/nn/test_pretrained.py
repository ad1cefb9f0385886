import math

import pytest
import torch
from support.decoding import translator, write

import xnmt_like
from xnmt_like.files.errors import InputError

EMBEDDER = "src_embedder: !PretrainedSimpleWordEmbedder {filename: '{D}/vectors', emb_dim: 2}"


@pytest.mark.parametrize("header", [["3 2"], []])
def test_words_start_from_their_vectors_and_the_saved_model_needs_no_file(tmp_path, header):
    write(tmp_path / "vectors", [*header, "c 3 -4 ", "other 7 7", "a 1e1 2.5"])
    model = translator(tmp_path, EMBEDDER)
    weight = model.src_embedder.weight
    assert weight[[2, 4]].tolist() == [[10, 2.5], [3, -4]]
    assert 0 < weight[[0, 1, 3, 5, 6]].abs().max() <= math.sqrt(6 / (7 + 2))
    assert weight.requires_grad
    xnmt_like.save(model, tmp_path / "model")
    (tmp_path / "vectors").unlink()
    assert torch.equal(xnmt_like.load(tmp_path / "model", device="cpu").src_embedder.weight, weight)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1 3", "a 1 2 3"], "vectors:1: .*Set emb_dim: 3"),
        (["2 2", "a 1 2", "b 1"], "vectors:3: a word and 2 numbers"),
        (["2 2", "a 1 2"], "has 1 vectors, but its header says 2"),
        (["a 1,5 2"], "vectors:1: .*decimal point"),
        (["a nan 2"], "not finite"),
        (["other 1 2"], "no vector for any word"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, lines, message):
    write(tmp_path / "vectors", lines)
    with pytest.raises(InputError, match=message):
        translator(tmp_path, EMBEDDER)
