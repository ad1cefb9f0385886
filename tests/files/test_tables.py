import csv
import io
import json

import pytest
from support.saved_forms import SAVED_FORMS, write

from xnmt_like.files.errors import InputError
from xnmt_like.files.tables import read_table

ROWS = [("plain", "1"), ('"Hi", she said; twice', "0"), ("two\nlines\tand a tab", "1"), ("007", "0")]


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("text", "label")):
        return [tuple(row[name] for name in columns) for row in read_table(write(tmp_path / "t", content), columns)]

    return read


def exported(rows, **dialect):
    output = io.StringIO()
    csv.writer(output, lineterminator="\n", **dialect).writerows(rows)
    return output.getvalue()


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("form", ["clean", "utf-16-le"])
def test_spreadsheet_exports_read_alike(read, delimiter, quoting, form):
    sheet = [("Reviews, 2024", ""), ("", ""), (" Text", "LABEL"), *ROWS[:2], ("", ""), *ROWS[2:], ("", "")]
    assert read(SAVED_FORMS[form](exported(sheet, delimiter=delimiter, quoting=quoting))) == ROWS


@pytest.mark.parametrize(
    "texts", [['"opens', "plain", 'closes"'], ['"Whole"', "plain"], ['a 5" disk', '"Yes," he said'], ['"', '"']]
)
def test_quotes_are_text_in_an_unquoted_tsv(read, texts):
    assert read("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)) == [(text, "1") for text in texts]
    assert read("label\ttext\n" + "".join(f"1\t{text}\n" for text in texts)) == [(text, "1") for text in texts]


def test_one_column_needs_no_separator(read):
    assert read('text\nwell, yes; no\n"so\n', ["text"]) == [("well, yes; no",), ('"so',)]
    assert read(exported([["text"], ["a, b"], ["c\nd"]]), ["text"]) == [("a, b",), ("c\nd",)]


def test_rows_keep_their_lines_and_every_column(tmp_path):
    path = write(tmp_path / "t", ',Text,Note,Note\n0,"a\nb",x,y\n\n1,c\n')
    assert [(row.line, row.cells) for row in read_table(path, ["text"])] == [
        (2, {"column 1": "0", "Text": "a\nb", "Note": "x", "Note (4)": "y"}),
        (5, {"column 1": "1", "Text": "c", "Note": "", "Note (4)": ""}),
    ]


def test_json_lines_read_like_a_table(read):
    assert read("".join(json.dumps({"Text": text, "label": int(label)}) + "\n\n" for text, label in ROWS)) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('[\n{"text": "a", "label": 1}\n]\n', "one JSON array"),
        ("text,lable\na,1\n", r"t:1: has no column 'label'.*Did you mean 'lable'"),
        ("text,label,Label\n", "2 columns named 'label'"),
        ("text,label\nwell, yes,1\n", "t:2: .*this row has 3"),
        ("text\tlabel\na\t1\nb\n", "t:3: .*this row has 1"),
        ('text,label\na,1\n"open,1\nb,0\n', "t:3: this row cannot be read"),
        ('{"text": "a", "label": 1}\n{"text": "b"}\n', "t:2: has no key 'label'"),
        ('{"text": "a", "label": 1}\n{"text": \n', "t:2: is not JSON"),
        ('{"text": "\\ud800", "label": 1}\n', "t:1: is not JSON"),
        pytest.param('{"text": ' + "[" * 100000, "t:1: is not JSON", id="deep"),
    ],
)
def test_mistakes_are_placed(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
