"""The tape as arrays: which calls there are, what they take, and which have run."""

from collections.abc import Hashable, Sequence

import numpy as np

from xnmt_like.autobatch.running.batches import spans
from xnmt_like.autobatch.signatures import Signature
from xnmt_like.autobatch.tape import CONSTANT, Tape


class _Column:
    """An array that grows at its end, in constant time per entry."""

    def __init__(self) -> None:
        self.array = np.empty(0, np.int64)
        self.size = 0

    def extend(self, entries: np.ndarray | Sequence[int]) -> None:
        stop = self.size + len(entries)
        if stop > len(self.array):
            self.array = np.concatenate([self.array[: self.size], np.empty(stop, np.int64)])
        self.array[self.size : stop] = entries
        self.size = stop


class Graph:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.signatures: list[Signature] = []
        self._signature_numbers: dict[Signature, int] = {}
        self._class_numbers: dict[Hashable, int] = {}
        # Of each signature. Calls that can run together are of one *class*, numbered by first appearance.
        self.class_of, self.arity, self._outputs = _Column(), _Column(), _Column()
        # Of each call.
        self.signature_of, self.first_operand, self.first_output = _Column(), _Column(), _Column()
        self.pending, self.position = _Column(), _Column()
        self.operands = _Column()
        self.producer = _Column()  # of each value

    def catch_up(self) -> None:
        """Takes in the calls that were recorded since the last time."""
        known = self.signature_of.size
        calls = self._tape.calls[known:]
        if not calls:
            return
        self._add_signatures([each for each in dict.fromkeys(calls) if each not in self._signature_numbers])
        signatures = np.fromiter(map(self._signature_numbers.__getitem__, calls), np.int64, len(calls))
        arities, outputs = self.arity.array[signatures], self._outputs.array[signatures]
        self.signature_of.extend(signatures)
        self.first_operand.extend(self.operands.size + arities.cumsum() - arities)
        self.first_output.extend(self.producer.size + outputs.cumsum() - outputs)
        self.pending.extend(signatures != self._signature_numbers.get(CONSTANT))
        self.position.extend(signatures)  # scratch space, whose contents do not matter
        operands = self._tape.operands[self.operands.size :]
        self.operands.extend(np.fromiter(operands, np.int64, len(operands)))
        self.producer.extend(np.arange(known, known + len(calls)).repeat(outputs))

    def take_needed(self, values: Sequence[int]) -> np.ndarray:
        """The pending calls that these values depend on, in the order of the tape. They stop being pending."""
        pending, position = self.pending.array, self.position.array
        found = [np.empty(0, np.int64)]
        frontier = self.producer.array[np.array(values, np.int64)]
        while len(frontier := frontier[pending[frontier] != 0]):
            position[frontier] = places = np.arange(len(frontier))
            frontier = frontier[position[frontier] == places]  # each call once
            pending[frontier] = 0
            found.append(frontier)
            frontier = self.producer.array[self.operands_of(frontier)[0]]
        return np.sort(np.concatenate(found))

    def operands_of(self, calls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The operands of all these calls, one call after another, and how many each has."""
        arities = self.arity.array[self.signature_of.array[calls]]
        return self.operands.array[spans(self.first_operand.array[calls], arities)], arities

    def edges_among(self, calls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Producers and consumers, as positions in `calls`, in the order of the consumers."""
        self.position.array[calls] = np.arange(len(calls))
        operands, arities = self.operands_of(calls)
        producers = self.producer.array[operands]
        sources = self.position.array[producers].clip(0, len(calls) - 1)
        inside = calls[sources] == producers
        return sources[inside], np.arange(len(calls)).repeat(arities)[inside]

    def _add_signatures(self, signatures: list[Signature]) -> None:
        classes = self._class_numbers
        self._signature_numbers.update((each, number) for number, each in enumerate(signatures, len(self.signatures)))
        self.signatures += signatures
        self.class_of.extend([classes.setdefault(each.group_key, len(classes)) for each in signatures])
        self.arity.extend([len(each.operands) for each in signatures])
        self._outputs.extend([len(each.outputs) for each in signatures])
