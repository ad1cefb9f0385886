"""Stand-ins for tensors that are not computed yet.

They are no subclass of `Tensor`: making one of those costs more than recording a whole call.
"""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from xnmt_like.autobatch.signatures import map_leaves
from xnmt_like.autobatch.thread_state import any_autocast, current_state

_MATCH_CLASS = dis.opmap["MATCH_CLASS"]
_set_class = object.__dict__["__class__"].__set__
_frame = sys._getframe


class StandIn:
    __slots__ = ("id", "kind", "number", "recorder", "tensor")
    __array_priority__ = Tensor.__array_priority__

    id: int
    kind: Any  # a Kind; None once `tensor` holds the value
    number: int | list[int]
    recorder: Any
    tensor: Tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # For `case Tensor():` alone. If torch's C++ code took this object for a tensor, it would crash.
        caller = _frame(1)
        return Tensor if caller.f_code.co_code[caller.f_lasti] == _MATCH_CLASS else type(self)

    def __hash__(self) -> int:
        return id(self)


class Lazy(StandIn):
    """A value of the tape. Its shape is known; each method of `Tensor` is recorded rather than run."""

    __slots__ = ()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        lazies: list[Lazy] = []
        map_leaves(lambda leaf: type(leaf) is Lazy and lazies.append(leaf), (args, kwargs))  # type: ignore[func-returns-value]
        return lazies[0].recorder.call(function, args, kwargs, _frame(1))

    def settle(self, tensor: Tensor) -> None:
        """From now on, stand for this tensor."""
        self.tensor, self.recorder, self.kind = tensor, _FORWARDER, None
        _set_class(self, Settled)

    shape = property(lambda self: self.kind.shape)
    dtype = property(lambda self: self.kind.dtype)
    device = property(lambda self: self.kind.device)
    ndim = property(lambda self: len(self.kind.shape))
    is_cuda = property(lambda self: self.kind.device.type == "cuda")
    is_cpu = property(lambda self: self.kind.device.type == "cpu")
    requires_grad = property(lambda self: self.kind.requires_grad, lambda self, value: self.requires_grad_(value))
    layout = torch.strided
    is_nested = is_sparse = is_quantized = is_meta = is_mkldnn = False

    def size(self, dim: int | None = None) -> Any:
        return self.kind.shape if dim is None else self.kind.shape[dim]

    def dim(self) -> int:
        return len(self.kind.shape)

    def numel(self) -> int:
        return self.kind.numel

    def is_floating_point(self) -> bool:
        return self.kind.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.kind.dtype.is_complex

    ndimension, nelement = dim, numel

    def __len__(self) -> int:
        if not self.kind.shape:
            raise TypeError("len() of a 0-d tensor. Under batch_map, write torch.tensor([x]), not torch.Tensor([x]).")
        return self.kind.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.recorder.call(Tensor.unbind, (self,), None, _frame(1)))


class Settled(StandIn):
    """Stands for a real tensor, and hands everything on to it.

    It is a lazy value that has been computed, or the result of `torch.tensor(3)`. Making that tensor takes longer than
    recording its use, so it is made only if it is needed as more than an operand. Until then it has a `kind`.
    """

    __slots__ = ()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return function(*unwrap(args), **unwrap(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name != "tensor":
            return getattr(self.tensor, name)
        with torch._C.DisableTorchFunction():
            self.tensor, self.kind = torch.tensor(self.number), None
        return self.tensor


STAND_INS = frozenset((Lazy, Settled))


class _Forwarder:
    """The recorder of a settled value. In `x.add(y.item())`, x may settle after its method was looked up."""

    def quick(self, key: Any) -> None:
        return None

    def call(self, function: Any, args: Any, kwargs: Any, frame: Any) -> Any:
        return function(*unwrap(args), **unwrap(kwargs or {}))

    call_with_options = call


_FORWARDER = _Forwarder()


def unwrap(value: Any) -> Any:
    return map_leaves(lambda leaf: leaf.tensor if type(leaf) is Settled else leaf, value)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calls on one or two lazy values are most of all calls, so here `Recorder.record` is unrolled for them."""

    def method(self: Lazy, other: Any = _method, /, *args: Any, **kwargs: Any) -> Any:
        recorder, frame = self.recorder, _frame(1)
        if args or kwargs:
            return recorder.call(function, (self,) if other is _method else (self, other, *args), kwargs, frame)
        state = current_state() if any_autocast() else is_grad_enabled()
        if type(other) is Lazy:
            signature = recorder.quick((function, frame.f_lasti, id(frame.f_code), state, self.kind, other.kind))
            if signature is None:
                return recorder.call(function, (self, other), None, frame)
            recorder.operands += (self.id, other.id)
        elif other is _method:
            signature = recorder.quick((function, frame.f_lasti, id(frame.f_code), state, self.kind))
            if signature is None:
                return recorder.call(function, (self,), None, frame)
            recorder.operands.append(self.id)
        else:
            return recorder.call(function, (self, other), None, frame)
        values = recorder.values
        result = Lazy()
        result.recorder, result.id, result.kind = recorder, len(values), signature.only_output
        values.append(result)
        recorder.calls.append(signature)
        return result

    return method


def _property(getter: Callable[..., Any]) -> property:
    return property(lambda self: self.recorder.call(getter, (self,), None, _frame(1)))


def _forwarding(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.tensor, name)(*unwrap(args), **kwargs)


def _forwarding_property(name: str) -> property:
    return property(lambda self: getattr(self.tensor, name), lambda self, value: setattr(self.tensor, name, value))


def _adopt_tensor_interface() -> None:
    from_object = {
        "__eq__",
        "__ne__",
        "__lt__",
        "__le__",
        "__gt__",
        "__ge__",
        "__repr__",
        "__format__",
        "__reduce_ex__",
    }
    left_out = (set(dir(StandIn)) - from_object) | {"__dict__", "__weakref__", "__torch_function__"}
    left_out |= {"__torch_dispatch__", "__cuda_array_interface__", "__annotations__", "__dlpack__"}
    for name in set(dir(Tensor)) - left_out:
        member: Any = inspect.getattr_static(Tensor, name)
        if name.startswith("__") and callable(member):
            setattr(Settled, name, _forwarding(name))
        if name in ("requires_grad", "data", "grad"):
            setattr(Settled, name, _forwarding_property(name))
        if name in vars(Lazy):
            continue
        if hasattr(member, "__set__"):
            setattr(Lazy, name, _property(member.__get__))
        elif callable(member):
            setattr(Lazy, name, _method(getattr(Tensor, name)))
    Lazy.data = _property(Tensor.detach)  # type: ignore[attr-defined]


_adopt_tensor_interface()
