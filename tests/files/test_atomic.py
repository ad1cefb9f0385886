import pytest

from xnmt_like.files.atomic import recover_folder, write_file, writing_folder
from xnmt_like.files.errors import StorageError


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    with writing_folder(tmp_path / "model") as folder:
        (folder / "old").touch()
    with pytest.raises(KeyboardInterrupt), writing_folder(tmp_path / "model") as folder:
        (folder / "half").touch()
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "old"]
    with writing_folder(tmp_path / "model") as folder:
        (folder / "new").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "new"]


def test_a_kill_between_the_two_renames_is_undone(tmp_path):
    (tmp_path / ".model.replaced").mkdir()
    recover_folder(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"Cannot write .*file/below"):
        write_file(tmp_path / "file/below", "text")
