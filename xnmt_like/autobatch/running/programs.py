"""Runs the traced operations of a cell on a whole group."""

from collections.abc import Mapping, Sequence

from xnmt_like.autobatch.running.batches import Batch, batch_of, even_layout
from xnmt_like.autobatch.running.groups import Group
from xnmt_like.autobatch.signatures import Kind, Signature, Slot
from xnmt_like.autobatch.tape import CONSTANT, Tape
from xnmt_like.autobatch.thread_state import grad_enabled, using_state

_Step = tuple[Signature, list[int], int]  # a call, its operands and its first output


class Program:
    def __init__(
        self, tape: Tape, inputs: Sequence[Kind], constant_kinds: Mapping[int, Kind], outputs: Sequence[int]
    ) -> None:
        """The first values of the tape are the inputs."""
        self._constants = [(value, tape.constants[value], kind) for value, kind in constant_kinds.items()]
        self._outputs = outputs
        self._steps = _needed_steps(tape, outputs)
        self.is_deterministic = not any(signature.is_random for signature, _, _ in self._steps)
        self._joint = _gathered_together(inputs, self._steps, outputs)
        self._apart = [index for index in range(len(inputs)) if index not in self._joint]
        self._direct = {signature for signature, _, _ in self._steps if _takes_batches_as_they_are(signature)}

    def run(self, group: Group) -> list[Batch]:
        values = dict(zip(self._joint, group.together(self._joint), strict=True)) if self._joint else {}
        values |= {index: group.operand(index) for index in self._apart}
        for value, constant, kind in self._constants:
            values[value] = batch_of(
                [constant] * (group.size if type(constant) is int else 1), even_layout(kind.shape, group.size), kind
            )
        for signature, operands, first in self._steps:
            assert signature.runner is not None
            batches = [values[value] for value in operands]
            if signature in self._direct and signature.state == group.signature.state:
                result = signature.function(*[batch.stacked() for batch in batches])
                results: Sequence[Batch] = (Batch(batches[0].layout, packed=result),)
            elif signature.state == group.signature.state:
                results = signature.runner.run(Group([signature], group.size, batches, group.shared))
            else:
                batches = batches if grad_enabled(signature.state) else [batch.detached() for batch in batches]
                with using_state(signature.state):
                    results = signature.runner.run(Group([signature], group.size, batches, group.shared))
            values.update(enumerate(results, first))
        return [values[value] for value in self._outputs]


def _gathered_together(inputs: Sequence[Kind], steps: Sequence[_Step], outputs: Sequence[int]) -> list[int]:
    """Inputs of one kind that get a gradient from every output, so that one gather for all changes no gradient."""
    reached_by = {index: {index} for index, kind in enumerate(inputs) if kind.requires_grad and not kind.shared}
    for signature, operands, first in steps:
        sources = set().union(*(reached_by.get(value, ()) for value in operands))
        reached_by |= {value: sources for value, kind in enumerate(signature.outputs, first) if kind.requires_grad}
    found = sorted(set.intersection(*(reached_by.get(value, set()) for value in outputs)))
    alike = [index for index in found if inputs[index] is inputs[found[0]]]
    return alike if len(alike) > 1 else []


def _takes_batches_as_they_are(signature: Signature) -> bool:
    """An elementwise function of tensors of one kind. Most steps are, and its rule takes longer than they do."""
    if not getattr(signature.runner, "is_elementwise", False) or signature.kwargs or signature.is_random:
        return False
    are_all_operands = signature.args == tuple(map(Slot, range(len(signature.operands))))
    output = signature.outputs[0]
    is_like_output = [kind.shape == output.shape and kind.dtype is output.dtype for kind in signature.operands]
    return are_all_operands and all(is_like_output) and not any(k.shared or k.is_number for k in signature.operands)


def _needed_steps(tape: Tape, outputs: Sequence[int]) -> list[_Step]:
    """The calls that the outputs depend on."""
    value, operand = sum(len(signature.outputs) for signature in tape.calls), len(tape.operands)
    needed, steps = set(outputs), []
    for signature in reversed(tape.calls):
        value, operand = value - len(signature.outputs), operand - len(signature.operands)
        if signature is not CONSTANT and not needed.isdisjoint(range(value, value + len(signature.outputs))):
            operands = tape.operands[operand : operand + len(signature.operands)]
            needed.update(operands)
            steps.append((signature, operands, value))
    return steps[::-1]
