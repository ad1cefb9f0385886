"""Which lazy values would share memory if they were tensors, and how to turn them into tensors that do."""

import sys
from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from xnmt_like.autobatch.recording.lazy import Lazy
from xnmt_like.autobatch.recording.recorder import Recorder
from xnmt_like.autobatch.signatures import Signature, leaves
from xnmt_like.autobatch.thread_state import using_state

View = tuple[int, Signature, list[int]]  # the first output, the signature and the operands of a call

_OWN_REFERENCES = 2  # to a promoted tensor: its entry, and the argument of `getrefcount`


class Aliases:
    """A *family* is a value that owns its memory, the root, with all views of it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._members: dict[int, list[int]] = {}
        self._views_seen = 0
        self._owners: dict[int, int] = {}  # id() of the lazy value of a promoted tensor -> id() of that tensor

    def root(self, value: int) -> int:
        while (view := self._origin(value)) is not None:
            value = view[2][view[1].view_of or 0]
        return value

    def stands_alone(self, lazy: Lazy) -> bool:
        """Whether a change to this value could be seen through no other."""
        root = self.root(lazy.id)
        return root not in self._recorder.tape.constants and all(value == lazy.id for value in self._held(root))

    def _origin(self, value: int) -> View | None:
        views = self._recorder.views
        position = bisect_right(views, value, key=itemgetter(0)) - 1
        return (
            views[position] if position >= 0 and value < views[position][0] + len(views[position][1].outputs) else None
        )

    def _held(self, root: int) -> list[int]:
        """The members of a family that can still be used. It is empty for a root that never had views."""
        views = self._recorder.views
        for first, signature, ids in views[self._views_seen :]:
            owner = self.root(ids[signature.view_of or 0])
            self._members.setdefault(owner, [owner]).extend(range(first, first + len(signature.outputs)))
        self._views_seen = len(views)
        if root in self._members:
            self._members[root] = [value for value in self._members[root] if self._recorder.is_held(value)]
        return self._members.get(root, [])

    def rebind(self, lazy: Lazy, result: Lazy) -> None:
        """Makes `lazy` stand for the value of `result`, as if it had been changed in place."""
        lazy.id, result.id, lazy.kind, result.kind = result.id, lazy.id, result.kind, lazy.kind
        self._recorder.values[lazy.id], self._recorder.values[result.id] = lazy, result

    def promote(self, tensor: Tensor, lazy: Lazy) -> None:
        """Makes calls on the real tensor use the lazy value instead, until that is settled."""
        self._recorder.promoted[id(tensor)] = (tensor, lazy)
        self._owners[id(lazy)] = id(tensor)

    def settle_all(self) -> None:
        held = self._recorder.held_values()
        self.settle(held, held)

    def drop_unheld_promoted(self) -> None:
        promoted = self._recorder.promoted
        self._recorder.forget_constants()
        for key in [key for key, entry in promoted.items() if sys.getrefcount(entry[0]) <= _OWN_REFERENCES]:
            del self._owners[id(promoted.pop(key)[1])]

    def settle(self, lazies: Sequence[Lazy], held: Sequence[Lazy] | None = None) -> None:
        """Computes these values and the held ones of their families, and makes each stand for its tensor.

        A caller that knows all `held` values saves working out the families of all views.
        """
        recorder = self._recorder
        wanted = {lazy.id: None for lazy in lazies}
        roots = dict.fromkeys(map(self.root, wanted))
        if held is None:
            wanted.update((value, None) for root in roots for value in self._held(root))
        else:
            wanted.update((lazy.id, None) for lazy in held if self.root(lazy.id) in roots)
        wanted = {value: None for value in wanted if value not in recorder.tape.constants}
        views, inputs = self._plan(list(wanted))
        fetched = [value for value, kind in inputs.items() if not self._is_real(value, kind)]
        tensors: dict[int, Any] = {
            value: recorder.values[value].tensor if kind is None else recorder.tape.constants.get(value)
            for value, kind in inputs.items()
        }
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
        return kind is None or kind.is_number or type(self._recorder.tape.constants.get(value)) is nn.Parameter

    def _plan(self, wanted: list[int]) -> tuple[list[View], dict[int, Any]]:
        """The calls that take the wanted views, in order, and the kinds of the values that they start from."""
        views, inputs = {}, {}
        while wanted:
            value = wanted.pop()
            view = None if type(self._recorder.values[value]) is not Lazy else self._origin(value)
            if view is None:
                inputs[value] = self._recorder.values[value].kind
            elif view[0] not in views:
                views[view[0]] = view
                wanted += view[2]
        return [views[first] for first in sorted(views)], dict(sorted(inputs.items()))

    def _written_back(self, value: int, tensor: Tensor) -> Tensor:
        owner = self._owners.pop(id(self._recorder.values[value]), None)
        if owner is None:
            return tensor
        with torch.enable_grad():
            return self._recorder.promoted.pop(owner)[0].copy_(tensor)
