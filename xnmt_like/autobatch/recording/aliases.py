"""Which lazy values would share memory if they were tensors, and how to turn them into tensors that do."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from xnmt_like.autobatch.recording.lazy import Lazy
from xnmt_like.autobatch.recording.recorder import Recorder
from xnmt_like.autobatch.signatures import Signature, leaves
from xnmt_like.autobatch.thread_state import using_state

_OWN_REFERENCES = 2  # to a promoted tensor: its entry, and the argument of `getrefcount`


class Aliases:
    """A *family* is a value that owns its memory, the root, with all views of it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._roots: dict[int, int] = {}
        self._members: dict[int, list[int]] = {}
        self._origins: dict[int, tuple[int, Signature, list[int]]] = {}
        self._owners: dict[int, int] = {}  # id() of the lazy value of a promoted tensor -> id() of that tensor

    def root(self, value: int) -> int:
        views = self._recorder.views
        for view in views:
            first, signature, ids = view
            assert signature.view_of is not None
            base = ids[signature.view_of]
            root = self._roots.get(base, base)
            for output in range(first, first + len(signature.outputs)):
                self._roots[output], self._origins[output] = root, view
                self._members.setdefault(root, [root]).append(output)
        views.clear()
        return self._roots.get(value, value)

    def stands_alone(self, lazy: Lazy) -> bool:
        """Whether a change to this value could be seen through no other."""
        root = self.root(lazy.id)
        if root in self._recorder.tape.constants:
            return False
        return not any(value != lazy.id and self._recorder.is_held(value) for value in self._members.get(root, ()))

    def rebind(self, lazy: Lazy, result: Lazy) -> None:
        """Makes `lazy` stand for the value of `result`, as if it had been changed in place."""
        lazy.id, result.id, lazy.kind, result.kind = result.id, lazy.id, result.kind, lazy.kind
        self._recorder.values[lazy.id], self._recorder.values[result.id] = lazy, result

    def promote(self, tensor: Tensor, lazy: Lazy) -> None:
        """Makes calls on the real tensor use the lazy value instead, until that is settled."""
        self._recorder.promoted[id(tensor)] = (tensor, lazy)
        self._owners[id(lazy)] = id(tensor)

    def drop_unheld_promoted(self) -> None:
        promoted = self._recorder.promoted
        self._recorder.forget_constants()
        for key in [key for key, entry in promoted.items() if sys.getrefcount(entry[0]) <= _OWN_REFERENCES]:
            del self._owners[id(promoted.pop(key)[1])]

    def settle(self, lazies: Sequence[Lazy]) -> None:
        """Computes these values and the held ones of their families, and makes each stand for its tensor."""
        recorder = self._recorder
        wanted = {lazy.id: None for lazy in lazies}
        for root in {self.root(value): None for value in wanted}:
            wanted.update((value, None) for value in self._members.get(root, ()) if recorder.is_held(value))
        wanted = {value: None for value in wanted if value not in recorder.tape.constants}
        views, inputs = self._plan(list(wanted))
        fetched = [value for value, kind in inputs.items() if not self._is_real(value, kind)]
        tensors: dict[int, Any] = {value: recorder.tape.constants.get(value) for value in inputs}
        tensors.update(zip(fetched, recorder.host.values_of(fetched, [inputs[v] for v in fetched]), strict=True))
        with torch._C.DisableTorchFunction():
            for value in fetched:
                tensors[value] = self._written_back(value, tensors[value]) if value in wanted else tensors[value]
            for first, signature, ids in views:
                with using_state(signature.state):
                    tensors.update(enumerate(leaves(signature.call([tensors[value] for value in ids])), first))
            for value in wanted:
                if type(recorder.values[value]) is Lazy:  # another example may have settled it meanwhile
                    recorder.values[value].settle(self._written_back(value, tensors[value]))

    def _is_real(self, value: int, kind: Any) -> bool:
        return kind.is_number or type(self._recorder.tape.constants.get(value)) is nn.Parameter

    def _plan(self, wanted: list[int]) -> tuple[list[tuple[int, Signature, list[int]]], dict[int, Any]]:
        """The calls that take the wanted views, in order, and the kinds of the values that they start from."""
        views, inputs = {}, {}
        while wanted:
            value = wanted.pop()
            if value not in self._origins:
                inputs[value] = self._recorder.values[value].kind
            elif self._origins[value][0] not in views:
                first, _, ids = views[self._origins[value][0]] = self._origins[value]
                wanted += ids
        return [views[first] for first in sorted(views)], dict(sorted(inputs.items()))

    def _written_back(self, value: int, tensor: Tensor) -> Tensor:
        owner = self._owners.pop(id(self._recorder.values[value]), None)
        if owner is None:
            return tensor
        with torch.enable_grad():
            return self._recorder.promoted.pop(owner)[0].copy_(tensor)
