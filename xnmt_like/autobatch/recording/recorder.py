"""Writes calls to the tape and hands out lazy values for their results."""

import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, is_grad_enabled, nn

from xnmt_like.autobatch.recording.catalog import Catalog
from xnmt_like.autobatch.recording.lazy import Lazy, Settled
from xnmt_like.autobatch.signatures import FLOAT, INT, Kind, Reference, Signature, Slot, fill
from xnmt_like.autobatch.tape import CONSTANT, Tape
from xnmt_like.autobatch.thread_state import any_autocast, current_state

_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_PLAIN = frozenset(
    (int, float, bool, str, type(None), type(...), torch.dtype, torch.device, torch.memory_format, torch.layout)
) | {Reference}
_ONE = torch.Size([1])
_LARGEST_COMPARED = 4096  # elements of a constant that is cheaper to compare with its copy than to worry about

Args = tuple[Any, ...]
Kwargs = dict[str, Any] | None


class Unrecordable(Exception):
    """An argument is neither a plain tensor nor a value that a signature can hold."""


class Host(Protocol):
    """What a recorder needs from whoever runs the code."""

    def values_of(self, ids: Sequence[int], kinds: Sequence[Kind]) -> list[Tensor]:
        """New tensors with these values of the tape. Other examples may run meanwhile."""

    def count_alone(self, name: str, frame: FrameType, reason: str) -> None: ...

    def before_effect(self) -> None:
        """Called before a real tensor is changed or a call runs alone."""


class Recorder:
    def __init__(self, catalog: Catalog, host: Host, route_of: Callable[[Any], Callable[..., Any]]) -> None:
        self.catalog = catalog
        self.host = host
        self.route_of = route_of
        self.tape = Tape()
        self.calls, self.operands = self.tape.calls, self.tape.operands
        self.values: list[Any] = []  # by id. One that only this list holds can never be used again.
        self.quick = catalog.quick.get
        self.views: list[tuple[int, Signature, list[int]]] = []  # first output, call and operands of each view taken
        self.promoted: dict[int, tuple[Tensor, Lazy]] = {}  # real tensors into which lazy values were written, by id()
        self.weight_storages: set[int] = set()
        self.changed_weights = False
        self.is_off = False  # calls run at once, as without the batcher
        self.aliases: Any = None
        self.modules: Any = None
        self._parameters: dict[int, Lazy] = {}
        self._copies: dict[int, tuple[Tensor, int, Lazy]] = {}
        self._numbers: dict[Any, Lazy] = {}
        self._integers: dict[int, Lazy] = {}
        self._index_tensors: list[Settled] = []
        self._last_at: dict[tuple[Any, ...], Signature] = {}
        self._routes: dict[Any, Callable[..., Any]] = {}

    def call(self, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
        """Does what is right for this function: most are recorded as they are."""
        return (self._routes.get(function) or self.route(function))(self, function, args, kwargs, frame)

    def call_with_options(self, function: Any, args: Args, options: dict[str, Any], frame: FrameType) -> Any:
        """`call` for torch's Python functions, which spell out many options. One like an earlier one is quicker."""
        kinds: tuple[Any, ...] = ()
        ids = []
        for arg in args:
            if type(arg) is not Lazy and type(arg) is not Settled:
                return self.call(function, args, options, frame)
            kinds += (arg.kind,)
            ids.append(arg.id)
        place = (function, frame.f_lasti, id(frame.f_code), kinds)
        last = self._last_at.get(place)
        if last is not None and last.state is is_grad_enabled() and not any_autocast():
            for name, value in last.kwargs.items():
                if options[name] is not value:
                    break
            else:
                return self.emit(last, ids)
        calls, operands = len(self.calls), len(self.operands)
        result = self.call(function, args, options, frame)
        if len(self.calls) == calls + 1 and self.operands[operands:] == ids:
            last = self.calls[-1]
            is_as_given = last.operands == kinds and last.kwargs.keys() == options.keys()
            if is_as_given and last.only_output is not None and not options.get("inplace"):
                self._last_at[place] = last
        return result

    def route(self, function: Any) -> Callable[..., Any]:
        if function not in self._routes:
            self._routes[function] = self.route_of(function)
        return self._routes[function]

    def key_of(self, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> tuple[tuple[Any, ...], list[int]]:
        """What identifies the call's signature, and the call's operands."""
        key = [function, frame.f_lasti, id(frame.f_code), current_state() if any_autocast() else is_grad_enabled()]
        ids: list[int] = []
        for value in args:  # `describe`, unrolled for the commonest arguments
            cls = type(value)
            if cls is Lazy or (cls is Settled and value.kind is not None):
                key.append(value.kind)
                ids.append(value.id)
            elif cls in _PLAIN:
                key += (cls, value)
            elif cls is tuple or cls is list:
                key += (cls, len(value))
                self.describe(value, key, ids)
            elif (weight := self._parameters.get(id(value))) is not None:
                key.append(weight.kind)
                ids.append(weight.id)
            else:
                self.describe((value,), key, ids)
        if kwargs:
            for name, value in kwargs.items():
                cls = type(value)
                if cls in _PLAIN:
                    key += (name, cls, value)
                else:
                    key.append(name)
                    self.describe((value,), key, ids)
        return tuple(key), ids

    def describe(self, values: Sequence[Any], key: list[Any], ids: list[int]) -> None:
        for value in values:
            cls = type(value)
            if cls is Lazy or (cls is Settled and value.kind is not None):
                key.append(value.kind)
                ids.append(value.id)
            elif cls in _PLAIN:
                key += (cls, value)
            elif cls is list or cls is tuple or cls is torch.Size:
                key += (list if cls is list else tuple, len(value))
                self.describe(value, key, ids)
            elif cls is Tensor or cls is nn.Parameter or cls is Settled:
                lazy = self._parameters.get(id(value))
                if lazy is None:
                    lazy = self.constant(value.tensor if cls is Settled else value)
                key.append(lazy.kind)
                ids.append(lazy.id)
            elif cls is slice:
                key.append(slice)
                self.describe((value.start, value.stop, value.step), key, ids)
            elif issubclass(cls, np.number):
                self.describe((value.item(),), key, ids)
            else:
                raise Unrecordable(f"takes a {cls.__name__}")

    def signature_of(self, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> tuple[Signature, list[int]]:
        if frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = user_frame(frame)
        key, ids = self.key_of(function, args, kwargs, frame)
        signature = self.catalog.signatures.get(key)
        if signature is None:
            signature = self.catalog.learn(key, frame, [self.tape.constants.get(value) for value in ids])
        return signature, ids

    def emit(self, signature: Signature, ids: list[int]) -> Any:
        """Logs a call and gives its lazy result."""
        values = self.values
        first = len(values)
        self.calls.append(signature)
        self.operands += ids
        if signature.only_output is not None:
            result = Lazy()
            result.recorder, result.id, result.kind = self, first, signature.only_output
            values.append(result)
            return result
        for kind in signature.outputs:
            result = Lazy()
            result.recorder, result.id, result.kind = self, len(values), kind
            values.append(result)
        if signature.view_of is not None:
            self.views.append((first, signature, ids))
        structure = signature.structure
        if type(structure) is Slot:
            return result
        return tuple(values[first:]) if structure is tuple else fill(structure, values[first:])

    def constant(self, tensor: Tensor) -> Lazy:
        """The value that a real tensor has now."""
        identity = id(tensor)
        if identity in self._parameters:
            return self._parameters[identity]
        if identity in self.promoted:
            return self.promoted[identity][1]
        with torch._C.DisableTorchFunction():
            if tensor.numel() == 1 and tensor.dtype is torch.int64 and tensor.is_cpu:
                return self._index_constant(tensor.shape, tensor.item())
            if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
                raise Unrecordable("takes a sparse, nested or quantized tensor")
            if type(tensor) is nn.Parameter and tensor.is_floating_point():
                self.weight_storages.add(tensor.untyped_storage()._cdata)
                lazy = self._parameters[identity] = self.add_constant(tensor, self.catalog.kind_of(tensor, identity))
                return lazy
            return self._copy(tensor)

    def number(self, value: int | float) -> Lazy:
        """A Python number as an operand."""
        key = (type(value), value)
        lazy = self._numbers.get(key)
        if lazy is None:
            lazy = self._numbers[key] = self.add_constant(value, INT if type(value) is int else FLOAT)
        return lazy

    def index_tensor(self, number: Any) -> Settled:
        """What stands for `torch.tensor(number)`, for an integer or a list of one."""
        lazy = self._integers.get(number) if type(number) is int else self._numbers.get((_ONE, number[0]))
        if lazy is None and type(number) is int:
            lazy = self._integers[number] = self._index_constant(INT.shape, number)
        elif lazy is None:
            lazy = self._index_constant(_ONE, number[0])
        result = Settled()
        result.kind, result.id, result.number = lazy.kind, lazy.id, number
        self._index_tensors.append(result)
        return result

    def add_constant(self, value: Any, kind: Kind) -> Lazy:
        lazy = Lazy()
        lazy.recorder, lazy.id, lazy.kind = self, len(self.values), kind
        self.values.append(lazy)
        self.calls.append(CONSTANT)
        self.tape.constants[lazy.id] = value
        return lazy

    def forget_constants(self) -> None:
        """Makes later calls look at each real tensor afresh."""
        self._parameters.clear()
        self._copies.clear()

    def is_held(self, value: int) -> bool:
        """Whether anything but this recorder's list refers to the lazy value."""
        return sys.getrefcount(self.values[value]) > _UNHELD and type(self.values[value]) is Lazy

    def held_values(self) -> list[Lazy]:
        counts = np.fromiter(map(sys.getrefcount, self.values), np.int64, len(self.values))
        candidates = np.flatnonzero(counts > _UNHELD).tolist()
        return [self.values[value] for value in candidates if value not in self.tape.constants and self.is_held(value)]

    def close(self) -> None:
        for stand_in in self._index_tensors:  # one that the user keeps must not name a value of this tape
            stand_in.kind = None
        self.values.clear()
        vars(self).clear()
        vars(self).update(call=_refuse, quick=_refuse)

    def _index_constant(self, shape: torch.Size, value: Any) -> Lazy:
        lazy = self._numbers.get((shape, value))
        if lazy is None:
            kind = self.catalog.kind(shape, torch.int64, INT.device, False, None)
            lazy = self._numbers[shape, value] = self.add_constant(value, kind)
        return lazy

    def _copy(self, tensor: Tensor) -> Lazy:
        """The user may change the tensor before the call runs, so it is copied, once for each of its states."""
        version = -1 if tensor.is_inference() else tensor._version
        known = self._copies.get(id(tensor))
        if known is not None and known[1] == version and self._is_unchanged(tensor, known[2]):
            return known[2]
        if tensor.requires_grad and not is_grad_enabled():
            with torch.enable_grad():  # a later call may need the gradient
                copy = tensor.clone()
        else:
            copy = tensor.clone()
        lazy = self.add_constant(copy, self.catalog.kind_of(tensor))
        self._copies[id(tensor)] = (tensor, version, lazy)
        return lazy

    def _is_unchanged(self, tensor: Tensor, lazy: Lazy) -> bool:
        """Writes through numpy leave the version as it was."""
        if tensor.requires_grad != lazy.kind.requires_grad:
            return False
        may_be_numpy = tensor.numel() <= _LARGEST_COMPARED or not tensor.untyped_storage().resizable()
        return not may_be_numpy or torch.equal(tensor, self.tape.constants[lazy.id])


def _refuse(*_: Any) -> None:
    raise RuntimeError("This value was never computed: the batch_map that made it ended with an error.")


def user_frame(frame: FrameType) -> FrameType:
    """The innermost frame outside torch and this package."""
    while frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def _references_when_unheld() -> int:
    values = [object()]
    return sys.getrefcount(values[0])


_UNHELD = _references_when_unheld()
