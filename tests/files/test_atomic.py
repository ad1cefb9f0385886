import os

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


def test_the_working_directory_is_refused_as_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StorageError, match="Is a directory"):
        write_file(".", "text")


def test_a_pipe_and_a_link_are_written_through_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(tmp_path / "pipe", "text")
        assert reader.read() == b"text"
    (tmp_path / "link").symlink_to("file")
    write_file(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "text"
