import pytest

from xnmt_like.data.target_tables import MultiLabelTableReader, RegressionTableReader, TripletTableReader
from xnmt_like.files.errors import InputError


def read(reader, folder, text):
    (folder / "table").write_text(text, encoding="utf-8")
    reader.fill_vocabs(folder / "table")
    return reader.read(folder / "table")


def test_labels_may_be_text_a_list_or_none(tmp_path):
    items = read(MultiLabelTableReader(), tmp_path, 'text\tlabels\nw\tb, a,b\nx\t\ny\t["c c", "a"]\n')
    assert [item.labels for item in items] == [(0, 1), (), (0, 2)]


@pytest.mark.parametrize(("cell", "message"), [("a|b", "label_separator"), ("['a']", "JSON list"), ("[[1]]", "JSON")])
def test_labels_that_would_be_misread_are_refused(cell, message, tmp_path):
    with pytest.raises(InputError, match=f"table:2: .*{message}"):
        read(MultiLabelTableReader(), tmp_path, f"text\tlabels\nw\t{cell}\n")


def test_numbers_are_read_as_people_write_them(tmp_path):
    items = read(RegressionTableReader(), tmp_path, "Text;Label\na; +1.5\nb;\N{MINUS SIGN}2\nc;1E-3\nd;.5\n")
    assert [item.value for item in items] == [1.5, -2, 0.001, 0.5]


@pytest.mark.parametrize("cell", ["", "1,234", "nan", "1e39", "1_0", "5%"])
def test_anything_else_is_no_number(cell, tmp_path):
    with pytest.raises(InputError, match=r"table:2: .*(decimal point|too large)"):
        read(RegressionTableReader(), tmp_path, f"text\tlabel\nw\t{cell}\n")


def test_a_triplet_with_an_empty_text_counts_as_empty(tmp_path):
    reader = TripletTableReader()
    items = read(reader, tmp_path, "negative,anchor,positive\nc c c,a,b\n,a,b\n")
    assert items[0].texts == ("a", "b", "c c c") and reader.lengths(items).tolist() == [3, 0]
    with pytest.raises(ValueError, match="one text, or three"):
        reader.parse("a\tb")
