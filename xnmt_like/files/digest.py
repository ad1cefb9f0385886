"""Fingerprints of files and folders, by which a change in an input is noticed."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path


def digest(path: str | os.PathLike[str], *, without: Collection[str] = ()) -> str:
    """SHA-256 of a file's bytes, or of the names and bytes of the visible files below a folder."""
    root = Path(path)
    if not root.is_dir():
        with root.open("rb") as handle:
            return hashlib.file_digest(handle, "sha256").hexdigest()
    total = hashlib.sha256()
    for file in sorted(root.rglob("*")):
        name = file.relative_to(root)
        if file.is_file() and str(name) not in without and not any(part.startswith(".") for part in name.parts):
            total.update(f"{name.as_posix()}\0{digest(file)}\0".encode())
    return total.hexdigest()
