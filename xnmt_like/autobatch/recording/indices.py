"""Indexing. Integer indices become operands, so that `x[3]` and `x[4]` can run together."""

from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xnmt_like.autobatch.recording.lazy import Lazy, Settled
from xnmt_like.autobatch.recording.recorder import Recorder


def shape_of(tensor: Any) -> torch.Size:
    if type(tensor) is Lazy:
        return tensor.kind.shape
    with torch._C.DisableTorchFunction():
        return tensor.shape


def as_operands(recorder: Recorder, shape: torch.Size, index: Any) -> Any:
    """The index with its integers as operands, if it only picks along the leading dimensions."""
    if type(index) is int and shape and -shape[0] <= index < shape[0]:
        return (recorder.number(index % shape[0]),)
    index = _without_mask(recorder, shape, index)
    entries = [_without_list(entry) for entry in index] if type(index) is tuple else [_without_list(index)]
    if not entries or any(type(entry) is list for entry in entries):
        return index
    if len(entries) <= len(shape):
        while len(entries) > 1 and (entries[-1] is ... or _is_all(entries[-1])):
            entries.pop()
    if len(entries) > len(shape) or not all(map(_picks, entries, shape)):
        return tuple(entries)
    for dim, entry in enumerate(entries):
        if type(entry) is int:
            if not -shape[dim] <= entry < shape[dim]:
                raise IndexError(f"index {entry} is out of bounds for dimension {dim} with size {shape[dim]}")
            entries[dim] = recorder.number(entry % shape[dim])
    return tuple(entries)


def row_span(shape: torch.Size, index: Any) -> tuple[int, int] | None:
    """The start and length, if the index is a plain slice of the rows of a matrix."""
    if type(index) is not slice or len(shape) < 2 or shape[0] < 2 or index.step is not None:
        return None
    if not all(bound is None or type(bound) is int for bound in (index.start, index.stop)):
        return None
    start, stop, _ = index.indices(shape[0])
    return (start, stop - start) if stop > start else None


def rows_one_by_one(recorder: Recorder, tensor: Any, frame: FrameType) -> tuple[Any, ...]:
    """`unbind(0)` as a call for each row: with one call, examples of different lengths would never be alike."""
    return tuple(recorder.call(Tensor.__getitem__, (tensor, row), None, frame) for row in range(shape_of(tensor)[0]))


def _without_list(entry: Any) -> Any:
    """A list of indices as a tensor, which is data."""
    cls = type(entry)
    if cls is int:
        return entry
    if issubclass(cls, np.integer):
        return int(entry)
    is_list = cls in (list, range) and len(entry) > 0 and all(type(item) is int for item in entry)
    if is_list or (cls is np.ndarray and entry.dtype == int):
        with torch._C.DisableTorchFunction():
            return torch.tensor(entry)
    return entry


def _without_mask(recorder: Recorder, shape: torch.Size, index: Any) -> Any:
    """A real mask of rows as the rows that it picks, for then the result's shape does not depend on values."""
    if type(index) is not Tensor or id(index) in recorder.promoted:
        return index
    with torch._C.DisableTorchFunction():
        return index.nonzero()[:, 0] if index.dtype is torch.bool and shape and index.shape == shape[:1] else index


def _is_all(entry: Any) -> bool:
    return type(entry) is slice and entry.start is None and entry.stop is None and entry.step is None


def _picks(entry: Any, size: int) -> bool:
    if type(entry) is int or (size == 1 and _is_all(entry)):
        return True
    if type(entry) in (Lazy, Settled) and entry.kind is not None:
        return entry.kind.dtype is torch.int64
    with torch._C.DisableTorchFunction():
        return isinstance(entry, Tensor) and entry.dtype is torch.int64
