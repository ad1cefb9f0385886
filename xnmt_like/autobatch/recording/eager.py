"""Calls that need real values: they wait for them and then run as they would without the batcher."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from xnmt_like.autobatch.recording.lazy import Lazy, Settled, unwrap
from xnmt_like.autobatch.recording.recorder import Args, Kwargs, Recorder, user_frame
from xnmt_like.autobatch.signatures import leaves, map_leaves, name_of


def lazies_in(recorder: Recorder, value: Any) -> list[Lazy]:
    promoted = recorder.promoted
    found = [leaf.tensor if type(leaf) is Settled and leaf.kind is None else leaf for leaf in leaves(value)]
    if promoted:
        found = [promoted[id(leaf)][1] if id(leaf) in promoted else leaf for leaf in found]
    return [leaf for leaf in found if type(leaf) is Lazy]


def read(recorder: Recorder, function: Callable[..., Any], args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """For a call such as `item`, which neither changes its operands nor returns a view of them."""
    if len(args) == 1 and type(args[0]) is Lazy and not kwargs:
        (tensor,) = recorder.host.values_of([args[0].id], [args[0].kind])
        with torch._C.DisableTorchFunction():
            return function(tensor)
    lazies = lazies_in(recorder, (args, kwargs))
    tensors = recorder.host.values_of([lazy.id for lazy in lazies], [lazy.kind for lazy in lazies])
    real = {id(lazy): tensor for lazy, tensor in zip(lazies, tensors, strict=True)}

    def replace(leaf: Any) -> Any:
        return real.get(id(recorder.promoted[id(leaf)][1] if id(leaf) in recorder.promoted else leaf), leaf)

    with torch._C.DisableTorchFunction():
        return function(*map_leaves(replace, unwrap(args)), **map_leaves(replace, unwrap(kwargs or {})))


def run_alone(
    recorder: Recorder, function: Callable[..., Any], args: Args, kwargs: Kwargs, frame: FrameType, reason: str = ""
) -> Any:
    """For any call at all. Its operands become real for good, so it may change them or keep views of them."""
    recorder.host.before_effect()
    constants = recorder.tape.constants

    def restore(leaf: Any) -> Any:
        return constants[leaf.id] if type(leaf) is Lazy and leaf.kind.is_number else leaf

    args, kwargs = map_leaves(restore, (args, kwargs or {}))
    lazies = lazies_in(recorder, (args, kwargs))
    if lazies:
        recorder.aliases.settle(lazies)
    if reason:
        recorder.host.count_alone(name_of(function), user_frame(frame), reason)
    with torch._C.DisableTorchFunction():
        return function(*unwrap(args), **unwrap(kwargs or {}))
