import json

import pytest
from support.saved_forms import SAVED_FORMS, write

from xnmt_like.data.vocab import Vocab
from xnmt_like.files.errors import InputError, OptionError


def counted(tokens, **options):
    vocab = Vocab(**options)
    vocab.count(tokens)
    return vocab


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_gives_xnmts_ids(tmp_path, form):
    vocab = Vocab(vocab_file=write(tmp_path / "v", SAVED_FORMS[form]("b \n\n\xa0\na\n")))
    vocab.count(["ignored"])
    assert vocab.tokens == ["<s>", "</s>", "b", "\xa0", "a", "<unk>"]
    assert vocab.ids(["a", "ignored"]) == [4, vocab.unk] == [4, 5]


def test_a_sentencepiece_file_loses_scores_and_special_tokens(tmp_path):
    path = write(tmp_path / "v", "<unk>\t0\n<s>\t0\n</s>\t0\n▁a\t-1.5\n")
    assert Vocab(vocab_file=path, sentencepiece_vocab=True).tokens == ["<s>", "</s>", "▁a", "<unk>"]


@pytest.mark.parametrize(("text", "message"), [("a\n<s>\n", "v:2: <s>"), ("a 12\n", "no counts"), ("\n", "no tokens")])
def test_mistakes_in_a_file_are_placed(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Vocab(vocab_file=write(tmp_path / "v", text))


@pytest.mark.parametrize(("options", "words"), [({}, "cbad"), ({"min_freq": 2}, "cba"), ({"max_size": 2}, "cb")])
def test_counts_accumulate_until_first_use(options, words):
    vocab = counted([*"bacc", "<unk>", "<unk>"], **options)
    assert vocab
    vocab.count("abcd")
    assert len(vocab) == len(words) + 3
    vocab.count("zzzz")
    assert vocab.tokens == ["<s>", "</s>", *words, "<unk>"]


def test_an_unfilled_vocabulary_says_so():
    with pytest.raises(InputError, match="fill_vocabs"):
        len(Vocab())


def test_labels_have_no_special_tokens():
    labels = counted(["positive", "positive", "negative"], special_tokens=False)
    assert (labels.tokens, labels.unk) == (["negative", "positive"], None)
    with pytest.raises(InputError, match="Did you mean 'positive'"):
        labels.ids(["Positive"])


@pytest.mark.parametrize("special_tokens", [True, False])
def test_saving_keeps_any_token_and_its_frequency(tmp_path, special_tokens):
    vocab = counted([" ", "\ufeff", "\r", "a b", "a b"], special_tokens=special_tokens)
    loaded = Vocab(**vocab.saved_options(tmp_path, "words"))
    loaded.count(["a b"])
    assert (loaded.tokens, loaded.unk, loaded.frequency("a b")) == (vocab.tokens, vocab.unk, 2)


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="Upgrade"):
        Vocab(saved_file=write(tmp_path / "v", json.dumps({"format": 99})))


@pytest.mark.parametrize(
    "options",
    [
        {"i2w": ["a", "b"]},
        {"i2w": ["<s>", "</s>"], "vocab_file": "v"},
        {"vocab_file": "v", "min_freq": 2},
        {"special_tokens": False, "max_size": 3},
        {"sentencepiece_vocab": True},
    ],
)
def test_options_that_would_be_ignored_are_refused(options):
    assert len(list(Vocab.check_options(options))) == 1
    with pytest.raises(OptionError):
        Vocab(**options)
