import pytest

from xnmt_like.data.libsvm import LibSVMReader
from xnmt_like.files.errors import InputError


def filled(tmp_path, text, **options):
    (tmp_path / "data").write_text(text)
    reader = LibSVMReader(**options)
    reader.fill_vocabs(tmp_path / "data")
    return reader


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_file_gives_csr_batches(tmp_path):
    reader = filled(tmp_path, "# a title\n+1 3:1e-1\t0:2 # unsorted\n\n-1\n1.0 qid:7 1:-.5 \n")
    assert (reader.num_features, reader.classes) == (4, [-1, 1])
    first, last = reader.batches(tmp_path / "data", 2)
    assert (first.offsets.tolist(), first.indices.tolist(), first.labels.tolist()) == ([0, 2, 2], [0, 3], [1, -1])
    assert last.to_tensor(4).to_dense().tolist() == [[0, -0.5, 0, 0]]
    assert reader.lengths(first).tolist() == [3, 1]


def test_features_that_training_never_saw_are_left_out(tmp_path):
    reader = filled(tmp_path, "0.5 2:1\n")
    (tmp_path / "test").write_text("1 3:1 2:5\n0 9:1\n")
    rows = reader.read(tmp_path / "test")
    assert (rows.offsets.tolist(), rows.values.tolist(), reader.classes) == ([0, 1, 1], [5], None)
    assert reader.parse("1:1 3:1").indices.tolist() == [1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("3:1", "has no label"),
        ("yes 3:1", "'yes' must be one number"),
        ("1,2 3:1", "must be one number"),
        ("1 3:0,5", "'3:0,5' is not a feature"),
        ("1 -3:1", "is not a feature"),
        ("1 3:nan", "is not a feature"),
        ("1 3:1e39", "too large"),
        ("1 3:1 3:2", "stands twice"),
        ("1 2147483648:1", "above the limit"),
        ("1 10:1", "num_features of at least 11"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, words):
    with pytest.raises(InputError, match=f"data:3: .*{words}"):
        filled(tmp_path, f"1 1:1\n\n{line}\n", num_features=10)
