"""Replaces the lazy values that outlive `batch_map` with tensors."""

import dataclasses
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from xnmt_like.autobatch.recording.lazy import Lazy, Settled
from xnmt_like.autobatch.recording.recorder import Recorder
from xnmt_like.autobatch.signatures import rebuild

_ATOMS = frozenset((int, float, bool, str, type(None)))


def settle_results(recorder: Recorder, results: list[Any]) -> list[Any]:
    """Values kept anywhere else, as in an attribute or a list of the caller's, are computed too."""
    returned = list(_lazies_in(recorder, results))
    held = recorder.held_values()
    recorder.aliases.settle(returned, held)
    others_are_held = any(type(value) is Lazy for value in held)
    del held
    if others_are_held:
        # These run apart from the results, so that a NaN among them cannot reach the results' gradients.
        recorder.aliases.drop_unheld_promoted()
        recorder.aliases.settle_all()
    for module, _ in recorder.modules.assigned.values():
        for attributes in (vars(module), module._buffers):
            for name, value in attributes.items():
                if type(value) in (Settled, tuple):
                    attributes[name] = _with_tensors(value, set())
    return _with_tensors(results, set())


def _parts(value: Any) -> Any:
    """The dict or list through which the parts of a mutable result can be replaced, if it has one."""
    if isinstance(value, dict | list):
        return value
    is_record = dataclasses.is_dataclass(type(value)) or type(value) is SimpleNamespace
    return getattr(value, "__dict__", None) if is_record else None


def _lazies_in(recorder: Recorder, results: list[Any]) -> Iterator[Lazy]:
    stack, seen = [results], set()
    while stack:
        value: Any = stack.pop()
        if type(value) is Lazy:
            yield value
        elif id(value) in recorder.promoted:
            yield recorder.promoted[id(value)][1]
        elif type(value) not in _ATOMS and id(value) not in seen:
            seen.add(id(value))
            parts = value if isinstance(value, tuple) else _parts(value) or ()
            stack.extend(reversed(parts.values() if isinstance(parts, dict) else parts))


def _with_tensors(value: Any, seen: set[int]) -> Any:
    if type(value) is Settled:
        return value.tensor
    if isinstance(value, tuple):
        items = [_with_tensors(item, seen) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else rebuild(value, items)
    if type(value) not in _ATOMS and id(value) not in seen and (parts := _parts(value)) is not None:
        seen.add(id(value))
        for key, item in list(parts.items() if isinstance(parts, dict) else enumerate(parts)):
            if (replaced := _with_tensors(item, seen)) is not item:
                parts[key] = replaced
    return value
