"""Notices Python state that examples change, for which it matters that they run one after another."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_MOST_OBJECTS = 1000
_MOST_ITEMS = 64  # of a longer container, only the length and this many items are watched
_ATOMS = frozenset((int, float, bool, str, bytes, type(None), ModuleType, type))
_ABSENT = object()
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training", "_modules", "_buffers"}

Attribute = tuple[nn.Module, str]


class Snapshot:
    """The state of what a function can reach: its object, closure and globals, and the random number generators."""

    def __init__(self, function: Any) -> None:
        self._states: dict[int, tuple[Any, Any]] = {}
        queue = deque([function, random._inst, np.random.mtrand._rand])
        with torch._C.DisableTorchFunction():
            while queue and len(self._states) < _MOST_OBJECTS:
                item = queue.popleft()
                if type(item) not in _ATOMS and id(item) not in self._states:
                    state = _state_of(item)
                    self._states[id(item)] = (item, state)
                    queue.extend(state.values() if type(state) is dict else ())

    def changes(self, assigned: Mapping[int, tuple[nn.Module, set[str]]]) -> tuple[list[Attribute], str | None]:
        """The attributes of modules that were set since, and a description of any other change.

        `assigned` has attributes that are known to have been set, if only to the values that they had.
        """
        attributes: list[Attribute] = []
        for identity, (item, before) in self._states.items():
            with torch._C.DisableTorchFunction():
                names = _changed(before, _state_of(item)) | (assigned[identity][1] if identity in assigned else set())
            if isinstance(item, nn.Module) and all(_is_own_attribute(item, name) for name in names):
                attributes += [(item, name) for name in sorted(names)]
            elif names:
                return [], f"a {type(item).__name__} ({min(map(str, names))})"
        return attributes, None


def _is_own_attribute(module: nn.Module, name: str) -> bool:
    return name in vars(module) and not hasattr(type(module), name)


def _changed(before: Any, after: Any) -> set[Any]:
    if type(before) is not dict:
        return set() if before == after else {"its state"}
    return {name for name in before | after if _differ(before.get(name, _ABSENT), after.get(name, _ABSENT))}


def _differ(before: Any, after: Any) -> bool:
    return before is not after and not (type(before) is type(after) is int and before == after)


def _state_of(item: Any) -> Any:
    """A dict of the objects that the item holds, or else a value that can be compared."""
    if isinstance(item, nn.Module):
        return {name: value for name, value in vars(item).items() if name not in _MODULE_INTERNALS} | _methods(item)
    if isinstance(item, dict):
        return dict(islice(item.items(), _MOST_ITEMS)) | {"length of it": len(item)}
    if isinstance(item, list | tuple | set | deque):
        return dict(enumerate(islice(item, _MOST_ITEMS))) | {"length": len(item)}
    if issubclass(type(item), Tensor):
        return None if item.is_inference() else item._version
    if isinstance(item, np.ndarray):
        return item.flat[:_MOST_OBJECTS].tobytes()
    if isinstance(item, Iterator):
        return object()  # there is no telling whether it has moved on
    if isinstance(item, random.Random):
        return None if isinstance(item, random.SystemRandom) else item.getstate()
    if isinstance(item, np.random.Generator | np.random.RandomState):
        state = getattr(item, "bit_generator", None) or item._bit_generator  # type: ignore[union-attr]
        return [value.tobytes() if isinstance(value, np.ndarray) else value for value in state.state["state"].values()]
    if isinstance(item, MethodType):
        return {"self": item.__self__, "function": item.__func__}
    if isinstance(item, partial):
        return {"function": item.func, "args": item.args, "keywords": item.keywords}
    if isinstance(item, FunctionType):
        return _variables(item)
    return dict(getattr(item, "__dict__", {})) | _methods(item) if type(item).__module__ != "logging" else None


def _methods(item: Any) -> dict[str, Any]:
    """What the item's own classes hold, through which it may reach globals or keep state of the class."""
    classes = (cls for cls in type(item).__mro__[:-1] if not cls.__module__.startswith(("torch.", "builtins")))
    return {f"{cls.__name__}.{name}": value for cls in classes for name, value in vars(cls).items() if name[:2] != "__"}


def _variables(function: FunctionType) -> dict[str, Any]:
    if (function.__module__ or "").startswith(("torch.", __package__ or "")):
        return {}
    variables = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return variables


def _names(code: Any) -> Iterable[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is type(code):
            yield from _names(constant)
