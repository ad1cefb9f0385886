import pytest
from support.saved_forms import SAVED_FORMS, write

from xnmt_like.data.conllu import ConlluReader
from xnmt_like.files.errors import InputError


def word(id, form, upos="_", xpos="_"):
    return "\t".join([str(id), form, "_", upos, xpos, *"_____"]) + "\n"


FIRST = "# text = don't #\n" + word("1-2", "don't") + word(1, "do", "AUX", "VB") + word(2, "n't", "PART", "RB")
TEXT = FIRST + word("2.1", "gap") + word(3, "#", "SYM") + "\n" + word(1, "_", "SYM") + word(2, '" x', "X") + "\n"


def read(path, **options):
    reader = ConlluReader(**options)
    reader.fill_vocabs(path)
    return reader, reader.read(path)


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_only_words_are_read(tmp_path, form):
    reader, sentences = read(write(tmp_path / "f", SAVED_FORMS[form](TEXT)))
    assert [sentence.forms for sentence in sentences] == [("do", "n't", "#"), ("_", '" x')]
    assert [reader.format(sentence.tags) for sentence in sentences] == ["AUX PART SYM", "SYM X"]
    assert reader.lengths(sentences).tolist() == reader.lengths(sentences[:]).tolist() == [3, 2]
    assert ["".join(map(reader.char_vocab.token, chars)) for chars in sentences[1].chars] == ["_", '" x']
    assert len(reader.tag_vocab) == 4


def test_plain_text_is_parsed_for_prediction(tmp_path):
    reader, sentences = read(write(tmp_path / "f", FIRST), tag_column="xpos")
    parsed = reader.parse("do not")
    assert (parsed.words.tolist(), parsed.tags) == ([sentences[0].words[0], reader.vocab.unk], None)
    assert reader.format(sentences[0].tags) == "VB RB"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (word(3, "a", "AUX").replace("\t", " "), "10 columns"),
        (word(1, "a", "AUX"), "blank line"),
        (word(3, "a"), "no UPOS"),
        (word(3, "a", "AUXX"), "Did you mean 'AUX'"),
    ],
)
def test_mistakes_are_placed(tmp_path, line, message):
    reader, _ = read(write(tmp_path / "train", TEXT))
    with pytest.raises(InputError, match=f"f:5: .*{message}"):
        reader.read(write(tmp_path / "f", FIRST + line))
