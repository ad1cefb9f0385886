"""Catches the calls that no lazy value takes part in: those on parameters, of modules and of autograd functions.

The patches act only inside the greenlets that run examples, and are undone when the last `batch_map` ends.
"""

import builtins
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch
import torch._functorch.utils
from greenlet import getcurrent
from torch import Tensor, is_grad_enabled, nn
from torch.autograd.function import _SingleLevelFunction
from torch.overrides import TorchFunctionMode

from xnmt_like.autobatch.recording.eager import run_alone
from xnmt_like.autobatch.recording.lazy import Lazy, Settled, unwrap
from xnmt_like.autobatch.recording.recorder import Recorder
from xnmt_like.autobatch.recording.routes import CHANGES, record
from xnmt_like.autobatch.thread_state import any_autocast, current_state

_isinstance = builtins.isinstance
_tensor = torch.tensor
_frame = sys._getframe
_mode_enabled = torch._C._is_torch_function_mode_enabled
_ANY_TENSOR = torch.empty(0)
_ABSENT = object()
_stacked_modes = torch._C._len_torch_function_stack  # such as a default device; ours is off the stack while it runs
_LIMIT = 2**63
_DEFAULTS = {"dtype": (None, torch.int64), "device": (None, torch.device("cpu"), "cpu")}
_ON_CPU = {"device": torch.device("cpu")}
_NUMBERS = frozenset((int, float))
_WEIGHTS, _SETTLED = 1, 2


class RecordingMode(TorchFunctionMode):
    """Sends torch's functions to the recorder of the example that is running."""

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if len(args) == 1 and type(operand := args[0]) is Lazy and not kwargs:  # `record`, unrolled
            recorder, frame = operand.recorder, _frame(1)
            state = current_state() if any_autocast() else is_grad_enabled()
            signature = recorder.quick((function, frame.f_lasti, id(frame.f_code), state, operand.kind))
            if signature is None:
                return recorder.call(function, args, None, frame)
            values = recorder.values
            result = Lazy()
            result.recorder, result.id, result.kind = recorder, len(values), signature.only_output
            values.append(result)
            recorder.calls.append(signature)
            recorder.operands.append(operand.id)
            return result
        recorder = getattr(getcurrent(), "recorder", None)
        if recorder is None:
            return function(*unwrap(args), **unwrap(kwargs or {}))
        if function is _tensor and len(args) == 1 and not recorder.is_off and not _stacked_modes():
            data = args[0]
            number = data[0] if type(data) is list and len(data) == 1 else data
            if _makes_an_index(number, kwargs):
                return recorder.index_tensor(number if number is data else [number])
        if Lazy in types:
            return recorder.call(function, args, kwargs, _frame(1))
        return _call_on_real(recorder, function, args, kwargs)


def _makes_an_index(number: Any, options: dict[str, Any] | None) -> bool:
    """Whether `torch.tensor(number, **options)` is a plain int64 on the CPU."""
    if type(number) is not int or not -_LIMIT < number < _LIMIT:
        return False
    return not options or options == _ON_CPU or all(value in _DEFAULTS.get(name, ()) for name, value in options.items())


def _call_on_real(recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    """Work on data runs at once. Work on weights, or on what came from them, is worth recording."""
    found = _survey(recorder, args) | _survey(recorder, kwargs.values()) if kwargs else _survey(recorder, args)
    if found & _SETTLED and not (found & _WEIGHTS and recorder.route(function) is record):
        args, kwargs = unwrap((args, kwargs))
    # A change in place may be to the `data` of a weight.
    if found & _WEIGHTS or (args and type(args[0]) in (Tensor, nn.Parameter) and recorder.route(function) in CHANGES):
        return recorder.call(function, args, kwargs, _frame(2))
    return function(*args, **kwargs) if kwargs else function(*args)


def _survey(recorder: Recorder, values: Any) -> int:
    found = 0
    for value in values:
        cls = type(value)
        if cls is Tensor:
            if id(value) in recorder.promoted or (value.requires_grad and not recorder.is_off):
                found |= _WEIGHTS
        elif cls is Lazy or (cls is nn.Parameter and not recorder.is_off):
            found |= _WEIGHTS
        elif cls is Settled:
            found |= _SETTLED if value.kind is not None else _SETTLED | _survey(recorder, (value.tensor,))
        elif (cls is list or cls is tuple) and not _NUMBERS.issuperset(map(type, value)):
            found |= _survey(recorder, value)
    return found


def _quick_tensor(original: Callable[..., Tensor]) -> Callable[..., Any]:
    """`torch.tensor` of plain numbers takes longer to reach a mode than to be dealt with."""

    @wraps(original)
    def tensor(*args: Any, **kwargs: Any) -> Any:
        recorder = getattr(getcurrent(), "recorder", None)
        if recorder is None or recorder.is_off or len(args) != 1 or _stacked_modes() != 1 or not _mode_enabled():
            return original(*args, **kwargs)
        data = args[0]
        if _makes_an_index(data, kwargs):
            return recorder.index_tensor(data)
        if type(data) is np.ndarray or (type(data) is list and len(data) > 1 and _NUMBERS.issuperset(map(type, data))):
            with torch._C.DisableTorchFunction():
                return original(*args, **kwargs)
        return original(*args, **kwargs)

    return tensor


def _patched_isinstance(value: Any, classes: Any, /) -> bool:
    cls = type(value)
    return _isinstance(_ANY_TENSOR if cls is Lazy or cls is Settled else value, classes)


def _module_call(original: Callable[..., Any]) -> Callable[..., Any]:
    def __call__(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        recorder = getattr(getcurrent(), "recorder", None)
        if recorder is None or recorder.is_off or not _mode_enabled():
            return original(module, *args, **kwargs)
        return recorder.modules.call(original, module, args, kwargs, _frame(1))

    return __call__


def _module_setattr(original: Callable[..., None]) -> Callable[..., None]:
    def __setattr__(module: nn.Module, name: str, value: Any) -> None:
        recorder = getattr(getcurrent(), "recorder", None)
        if recorder is not None and _mode_enabled():
            recorder.modules.before_assignment(module, name)
        original(module, name, value)

    return __setattr__


def _module_getattr(original: Callable[..., Any]) -> Callable[..., Any]:
    def __getattr__(module: nn.Module, name: str) -> Any:
        parts = module.__dict__.get("_modules")
        if parts and name in parts:
            return parts[name]
        try:
            return original(module, name)
        except AttributeError:
            recall = getattr(getcurrent(), "recall", None)
            if recall is None or not recall(module, name):
                raise
        return getattr(module, name)

    return __getattr__


def _functional_dispatch(original: Callable[..., Any]) -> Callable[..., Any]:
    """Functions written in Python, such as `cross_entropy`, take longer to reach a mode than to be recorded."""

    def handle_torch_function(function: Any, relevant: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Lazy:
            return args[0].recorder.call_with_options(function, args, kwargs, _frame(2))
        if len(args) > 1 and type(args[1]) is nn.Parameter and _mode_enabled():  # as in `embedding`
            recorder = getattr(getcurrent(), "recorder", None)
            if recorder is not None and not recorder.is_off:
                return recorder.call(function, args, kwargs, _frame(2))
        return original(function, relevant, *args, **kwargs)

    return handle_torch_function


def _apply_function(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """A custom `autograd.Function` is opaque, and recording its `forward` would lose its `backward`."""
    apply = super(_SingleLevelFunction, cls).apply
    recorder = getattr(getcurrent(), "recorder", None)
    if recorder is None or not _mode_enabled():
        return apply(*args, **kwargs)

    def function(*args: Any, **kwargs: Any) -> Any:
        return apply(*args, **kwargs)

    function.__name__ = f"{cls.__name__}.apply"
    return run_alone(recorder, function, args, kwargs, _frame(1), "is a custom autograd function")


def _unwrap_if_dead(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value: value if type(value) is Lazy or type(value) is Settled else original(value)


class _Patches:
    """Counts its users, because threads and nested calls share the patches."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._originals: list[tuple[Any, str, Any]] = []

    @contextmanager
    def applied(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                if self._users == 1:
                    self._apply()
            yield
        finally:
            with self._lock:
                self._users -= 1
                while not self._users and self._originals:
                    owner, name, original = self._originals.pop()
                    delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)

    def _apply(self) -> None:
        replacements: list[tuple[Any, str, Callable[[Any], Any]]] = [
            (builtins, "isinstance", lambda _: _patched_isinstance),
            (torch, "tensor", _quick_tensor),
            (nn.Module, "__call__", _module_call),
            (nn.Module, "__setattr__", _module_setattr),
            (nn.Module, "__getattr__", _module_getattr),
            (nn.functional, "handle_torch_function", _functional_dispatch),
            # Below `Function.apply`, so that an alias such as `gelu = Gelu.apply` is caught too.
            (_SingleLevelFunction, "apply", lambda _: classmethod(_apply_function)),
            (torch._functorch.utils, "unwrap_if_dead", _unwrap_if_dead),
        ]
        for owner, name, replace in replacements:
            original = vars(owner).get(name, _ABSENT)
            self._originals.append((owner, name, original))
            setattr(owner, name, replace(original))


intercepting = _Patches().applied
