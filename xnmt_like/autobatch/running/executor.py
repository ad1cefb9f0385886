"""Computes the values that are asked for, and nothing else."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xnmt_like.autobatch.report import BatchReport
from xnmt_like.autobatch.running.agenda import schedule
from xnmt_like.autobatch.running.batches import Batch, batch_of, layout_of
from xnmt_like.autobatch.running.graph import Graph
from xnmt_like.autobatch.running.groups import TapeGroup
from xnmt_like.autobatch.running.store import Store
from xnmt_like.autobatch.signatures import Kind, Signature, leaves
from xnmt_like.autobatch.tape import Tape
from xnmt_like.autobatch.thread_state import using_state

_MOST_WASTE = 4  # padding may make a group this many times as large as its values
_NEGLIGIBLE_ELEMENTS = 1 << 18


class Executor:
    def __init__(self, tape: Tape, report: BatchReport) -> None:
        self._graph = Graph(tape)
        self._store = Store(tape.constants)
        self._report = report
        self._shared: dict[Any, Any] = {}

    def values_of(self, ids: Sequence[int], kinds: Sequence[Kind]) -> list[Tensor]:
        """A new tensor for each value."""
        if not ids:
            return []
        started = time.perf_counter()
        groups = self._plan(ids)
        planned = time.perf_counter()
        with torch._C.DisableTorchFunction(), using_state(True):
            for calls in groups:
                self._run(calls)
            tensors = self._tensors(ids, kinds)
        self._report.seconds["scheduling"] += planned - started
        self._report.seconds["arithmetic"] += time.perf_counter() - planned
        return tensors

    def _plan(self, ids: Sequence[int]) -> list[np.ndarray]:
        graph = self._graph
        graph.catch_up()
        self._store.reserve(graph.producer.size)
        calls = graph.take_needed(ids)
        if not len(calls):
            return []
        classes = graph.class_of.array[graph.signature_of.array[calls]]
        return [calls[positions] for positions in schedule(classes, *graph.edges_among(calls))]

    def _run(self, calls: np.ndarray) -> None:
        graph = self._graph
        numbers = graph.signature_of.array[calls].tolist()
        if numbers.count(numbers[0]) == len(numbers):
            numbers = numbers[:1]
        signatures = [graph.signatures[number] for number in numbers]
        first_operands, places = graph.first_operand.array[calls], None
        if len(signatures) == 1 and _repeats_can_be_shared(signatures[0]):
            _, firsts, inverse = np.unique(graph.operands.array[first_operands], return_index=True, return_inverse=True)
            if len(firsts) < len(calls):
                first_operands, places = first_operands[firsts], inverse
        group = TapeGroup(signatures, first_operands, graph.operands.array, self._store, self._shared)
        if len(signatures) > 1 and (smaller := _smaller_half(group)) is not None:
            self._run(calls[smaller])
            self._run(calls[~smaller])
            return
        if group.signature.state is True:
            batches = self._compute(group)
        else:
            with using_state(group.signature.state):
                batches = self._compute(group)
        ids = graph.first_output.array[calls]
        for index, batch in enumerate(batches):
            self._store.put(ids + index if index else ids, batch, places)
        self._report.calls_run += len(calls)
        self._report.groups_run += 1

    def _compute(self, group: TapeGroup) -> Sequence[Batch]:
        assert group.signature.runner is not None
        try:
            return group.signature.runner.run(group)
        except Exception as error:
            reason = f"failed as a group: {str(error).partition(chr(10))[0]}"
        # One by one, either the call at fault raises its own error, or it was the batching that failed.
        signatures = group.signatures if len(group.signatures) > 1 else [group.signature] * group.size
        results = [_call_alone(signature, group.single(call)) for call, signature in enumerate(signatures)]
        self._report.groups_run += group.size - 1
        self._report.alone[group.signature.name, str(group.signature.site), reason] += group.size
        return [
            batch_of(values, group.output_layout(index), group.signature.outputs[index])
            for index, values in enumerate(zip(*results, strict=True))
        ]

    def _tensors(self, ids: Sequence[int], kinds: Sequence[Kind]) -> list[Tensor]:
        alike: dict[Any, list[int]] = {}
        producers = self._graph.signature_of.array[self._graph.producer.array[np.array(ids)]]
        # Values of different classes stay apart, so that a gradient for some does not become zeros for the others.
        for position, (kind, source) in enumerate(
            zip(kinds, self._graph.class_of.array[producers].tolist(), strict=True)
        ):
            alike.setdefault((source, kind.dtype, kind.device, len(kind.shape), kind.requires_grad), []).append(
                position
            )
        tensors: list[Any] = [None] * len(ids)
        for positions in alike.values():
            kind, layout = kinds[positions[0]], layout_of(tuple(kinds[position].shape for position in positions))
            batch = self._store.gather(np.array([ids[position] for position in positions]), layout, kind)
            batch = batch if kind.requires_grad else Batch(layout, packed=batch.packed().detach())
            for position, tensor in zip(positions, batch.values(), strict=True):
                tensors[position] = tensor
        return tensors


def _repeats_can_be_shared(signature: Signature) -> bool:
    """A cell that takes only an index, such as a word, gives the same whenever that comes up again."""
    takes_an_index = len(signature.operands) == 1 and signature.operands[0].dtype is torch.int64
    return takes_an_index and getattr(signature.runner, "is_deterministic", False)


def _smaller_half(group: TapeGroup) -> np.ndarray | None:
    """Which calls to run apart from the others, if padding them all to one shape would waste too much."""
    if not getattr(group.signature.runner, "pads", False):
        return None
    for layout in (group.output_layout(), group.operand_layout(0)):
        padded = layout.size * np.prod(layout.largest)
        if padded > max(_NEGLIGIBLE_ELEMENTS, _MOST_WASTE * layout.total):
            smaller = layout.numels <= layout.numels.mean()
            return None if smaller.all() else smaller
    return None


def _call_alone(signature: Signature, operands: list[Any]) -> list[Tensor]:
    try:
        outputs = [output for output in leaves(signature.call(operands)) if output is not None]
        shapes, expected = ([tuple(each.shape) for each in values] for values in (outputs, signature.outputs))
        if shapes != expected:
            raise RuntimeError(f"The shapes of its results depend on values: {shapes} came where {expected} were due.")
    except Exception as error:
        where = f"(in the call of {signature.name} at {signature.site})"
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{error.args[0]} {where}",)
        else:
            error.add_note(where)
        raise
    return outputs
