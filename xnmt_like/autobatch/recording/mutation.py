"""Changes in place.

Where no other value could see the change, it is recorded as a call that makes a new value, and the changed object is
rebound to that. Otherwise the example waits for real tensors and changes those.
"""

from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from xnmt_like.autobatch.recording.eager import lazies_in, run_alone
from xnmt_like.autobatch.recording.lazy import Lazy, Settled
from xnmt_like.autobatch.recording.recorder import Args, Kwargs, Recorder, Unrecordable
from xnmt_like.autobatch.signatures import leaves, name_of, names

_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "div": "div", "pow": "pow"}
_OPERATORS |= {name: f"__{name}__" for name in ("floordiv", "mod", "and", "or", "xor", "lshift", "rshift")}
_AUGMENTED = {f"__i{name}__": plain for name, plain in _OPERATORS.items()}
_CHANGE_METADATA = names(
    "requires_grad_ detach_ squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_ resize_ resize_as_ set_ as_strided_ "
    "share_memory_ apply_ map_ map2_ __set__ __delete__"
)
_STORAGE_USERS = 2  # of a tensor that has no views: the tensor, and the storage object through which we ask


def changes_in_place(name: str) -> bool:
    return name in _AUGMENTED or name in ("__setitem__", "__set__") or (name.endswith("_") and not name.endswith("__"))


@cache
def out_of_place(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that returns what the given one would leave in its first argument."""
    name = name_of(function)
    plain = _AUGMENTED.get(name, name[:-1])
    if plain != "bernoulli" and callable(getattr(Tensor, plain, None)):  # `bernoulli_` gives `p` another meaning
        return getattr(Tensor, plain)

    def on_copy(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        copy = tensor.clone()
        function(copy, *args, **kwargs)
        return copy

    on_copy.__name__ = name
    return on_copy


def change(recorder: Recorder, function: Callable[..., Any], args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """`function` changes its first argument, because of its name or of `inplace=True`."""
    if not args or name_of(function) in _CHANGE_METADATA:
        return change_now(recorder, function, args, kwargs, frame)
    if kwargs and kwargs.get("inplace"):
        recorded = record_change(recorder, function, args, {**kwargs, "inplace": False}, frame)
    else:
        recorded = record_change(recorder, out_of_place(function), args, kwargs, frame)
    return args[0] if recorded else change_now(recorder, function, args, kwargs, frame)


def record_change(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> bool:
    """Tries to make `args[0]` stand for the result of `function`, which changes nothing."""
    target = args[0].tensor if type(args[0]) is Settled else args[0]
    if id(target) in recorder.promoted:
        target = recorder.promoted[id(target)][1]
    if type(target) is Lazy:
        if not recorder.aliases.stands_alone(target):
            return False
    elif not (lazies_in(recorder, (args, kwargs)) and _can_promote(target)):
        return False
    try:
        signature, ids = recorder.signature_of(function, args, kwargs, frame)
    except Unrecordable:
        return False
    if signature.is_identity and signature.view_of == 0:
        return True
    old, new = signature.operands[0], signature.only_output
    if new is None or (new.shape, new.dtype) != (old.shape, old.dtype) or old.requires_grad > new.requires_grad:
        return False
    if type(target) is Lazy:
        recorder.aliases.rebind(target, recorder.emit(signature, ids))
    else:
        recorder.host.before_effect()
        recorder.aliases.promote(target, recorder.emit(signature, ids))
    return True


def change_now(recorder: Recorder, function: Callable[..., Any], args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """Makes the change on real tensors."""
    recorder.host.before_effect()
    lazies = lazies_in(recorder, (args, kwargs))
    if lazies:
        recorder.aliases.settle(lazies)
    kwargs = kwargs or {}
    targets = leaves(kwargs["out"] if kwargs.get("out") is not None else args[0] if args else kwargs)
    if any(_is_recorded_weight(recorder, target) for target in targets):
        # Parameters are not copied when they are recorded, so whatever was recorded with this one must run first.
        recorder.aliases.settle_all()
        recorder.forget_constants()
        recorder.changed_weights = True
        recorder.modules.forget()
    return run_alone(recorder, function, args, kwargs, frame, "changes a tensor in place" if lazies else "")


def _can_promote(tensor: Any) -> bool:
    """Whether every use of the tensor's memory goes through this very object."""
    if type(tensor) is not Tensor:
        return False
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided or (tensor.requires_grad and tensor.is_leaf):
            return False
        storage = tensor.untyped_storage()
        return storage.resizable() and torch._C._storage_Use_Count(storage._cdata) <= _STORAGE_USERS


def _is_recorded_weight(recorder: Recorder, value: Any) -> bool:
    tensor = value.tensor if type(value) is Settled else value
    with torch._C.DisableTorchFunction():
        is_dense = issubclass(type(tensor), Tensor) and tensor.layout == torch.strided
        return is_dense and tensor.untyped_storage()._cdata in recorder.weight_storages
