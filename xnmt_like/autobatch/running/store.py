"""Where each computed value lives, and how to get any list of values as one batch."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from xnmt_like.autobatch.running.arenas import Arena
from xnmt_like.autobatch.running.batches import Batch, Layout, as_index, batch_of, layout_of, spans
from xnmt_like.autobatch.signatures import Kind

_NOWHERE = -1
_SMALLEST_SHARE = 4  # autograd's own gather is quicker for a quarter or more of one batch


class Store:
    def __init__(self, constants: dict[int, Any]) -> None:
        self._constants = constants
        self._batches: list[Batch] = []
        self._by_ids: dict[bytes, Batch] = {}
        self._batch_of = np.empty(0, np.int64)
        self._offset_of = np.empty(0, np.int64)  # in elements, within the packed batch
        self._arenas: dict[tuple[Any, ...], Arena] = {}

    def reserve(self, values: int) -> None:
        if values > len(self._batch_of):
            more = np.full(values, _NOWHERE)
            self._batch_of, self._offset_of = np.append(self._batch_of, more), np.append(self._offset_of, more)

    def put(self, ids: np.ndarray, batch: Batch, places: np.ndarray | None = None) -> None:
        """`places` says which of the batch's values each id has, if they do not pair up in order."""
        if places is None:
            self._by_ids[ids.tobytes()] = batch
        self._batch_of[ids] = len(self._batches)
        offsets = batch.layout.offsets if places is None else batch.layout.offsets[places]
        self._offset_of[ids] = offsets if batch.common is None else 0
        self._batches.append(batch)

    def shared(self, value: int, layout: Layout) -> Batch:
        """The same value for every call."""
        if value in self._constants:
            return Batch(layout, common=self._constants[value])
        return Batch(layout, common=self._batches[self._batch_of[value]].common)

    def has_batch(self, ids: np.ndarray) -> bool:
        """Whether these values are one batch already."""
        return ids.tobytes() in self._by_ids

    def gather(self, ids: np.ndarray, layout: Layout, kind: Kind) -> Batch:
        key = ids.tobytes()
        batch = self._by_ids.get(key)
        if batch is None:
            batch = self._by_ids[key] = self._collect(ids, layout, kind)
        return batch

    def _collect(self, ids: np.ndarray, layout: Layout, kind: Kind) -> Batch:
        batch_of_each = self._batch_of[ids]
        sources = set(batch_of_each.tolist())
        if _NOWHERE in sources:
            if len(sources) == 1:
                return batch_of([self._constants[value] for value in ids.tolist()], layout, kind)
            self._put_constants(np.unique(ids[batch_of_each == _NOWHERE]), kind)
            return self._collect(ids, layout, kind)
        order = sorted(sources)
        first = self._batches[order[0]]
        if len(order) == 1 and first.common is not None:
            return Batch(layout, common=first.common)
        width = math.gcd(*(self._batches[source].layout.width for source in order))
        starts = self._offset_of[ids] // width
        if len(order) == 1 and layout.total * _SMALLEST_SHARE >= first.layout.total:
            rows = first.rows(width)
            return Batch(layout, packed=rows.index_select(0, as_index(_rows(starts, layout, width), rows)))
        arena = self._arena_with(order, width, kind)
        starts += np.array([arena.starts[source] for source in order])[np.searchsorted(order, batch_of_each)]
        return Batch(layout, packed=arena.gather(order, _rows(starts, layout, width)))

    def _put_constants(self, ids: np.ndarray, kind: Kind) -> None:
        values = [self._constants[value] for value in ids.tolist()]
        shapes = tuple(value.shape if isinstance(value, Tensor) else (1,) * len(kind.shape) for value in values)
        self.put(ids, batch_of(values, layout_of(shapes), kind))

    def _arena_with(self, sources: list[int], width: int, kind: Kind) -> Arena:
        key = (width, kind.dtype, kind.device)
        arena = self._arenas.get(key)
        for source in sources:
            if arena is None or source not in arena.starts:
                batch = self._batches[source]
                rows = batch.common.reshape(-1, width) if isinstance(batch.common, Tensor) else batch.rows(width)
                if arena is None:
                    arena = self._arenas[key] = Arena(rows, width)
                arena.add(source, rows)
        assert arena is not None
        return arena


def _rows(starts: np.ndarray, layout: Layout, width: int) -> np.ndarray:
    """All rows of the values that start at these rows."""
    if layout.is_even and layout.total == layout.size * width:
        return starts
    return spans(starts, layout.numels // width)
