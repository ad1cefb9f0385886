"""What the engine and its worker send each other: a line of JSON, followed by the bytes of any float32 arrays."""

import json
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np


class Message(NamedTuple):
    fields: dict[str, Any]
    arrays: dict[str, np.ndarray]


def send(stream: IO[bytes], fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray] | None = None) -> None:
    arrays = arrays or {}
    shapes = {name: array.shape for name, array in arrays.items()}
    stream.write(json.dumps([fields, shapes]).encode() + b"\n")
    for array in arrays.values():
        stream.write(np.ascontiguousarray(array, dtype=np.float32).data)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    """Raises `EOFError` if the other process has ended."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    fields, shapes = json.loads(line)
    arrays = {name: np.empty(shape, dtype=np.float32) for name, shape in shapes.items()}
    for array in arrays.values():
        if stream.readinto(array.data) != array.nbytes:  # type: ignore[attr-defined]  # IO omits it
            raise EOFError
    return Message(fields, arrays)
