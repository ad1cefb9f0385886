"""A conservative check that a module's result depends on its arguments, parameters and settings alone.

Running a module cannot show that: a counter, `random` or a closure may give the same result twice. So its bytecode is
read, and anything that is not known to be harmless fails the check.
"""

import builtins
import dis
import math
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules import module as torch_module

from xnmt_like.autobatch.declarations import find_batched_form, is_marked_cell
from xnmt_like.autobatch.signatures import names

_IMMUTABLE = (int, float, bool, str, type(None), torch.dtype, torch.device)
_BUILTINS = names(
    "abs all any bool enumerate float int isinstance len list max min range reversed sum super tuple zip "
    "AssertionError NotImplementedError RuntimeError TypeError ValueError"
)
_LIBRARIES = (torch, nn, functional, math)
_FORBIDDEN_OPERATIONS = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_")
_FORBIDDEN_NAMES = frozenset(("requires_grad", "append", "extend", "insert", "pop", "update", "clear"))
_TENSOR_METHODS_OF_MODULE = frozenset(("to", "float", "double", "half", "bfloat16", "type", "cpu", "forward"))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

Guard = tuple[Any, str, Any]
"""A namespace, a name and its value: the verdict holds while the name keeps that value."""


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]


def has_hooks(module: nn.Module) -> bool:
    """Whether anything but `forward` would run when this module or one of its parts is called."""
    return any(getattr(torch_module, f"_global{name}") for name in _HOOKS) or any(
        any(vars(part)[name] for name in _HOOKS) or "forward" in vars(part) or part._compiled_call_impl is not None
        for part in module.modules()
    )


def is_setting(value: Any) -> bool:
    return type(value) in _IMMUTABLE or (type(value) in (tuple, torch.Size) and all(map(is_setting, value)))


def guards_of_purity(module: nn.Module) -> list[Guard] | None:
    """None unless the module is pure."""
    check = _Check(module)
    return check.guards if check.passes() else None


class _Check:
    def __init__(self, module: nn.Module) -> None:
        self.guards: list[Guard] = []
        self._parts = list(module.modules())
        self._attributes: set[str] = set()  # all names read from any object; we don't work out from which
        self._libraries: set[ModuleType] = set()
        self._functions: set[FunctionType] = set()

    def passes(self) -> bool:
        if any(find_batched_form(type(part)) or part._buffers for part in self._parts):
            return False
        if not all(self._part_passes(part) for part in self._parts):
            return False
        checked: set[str] = set()
        while found := self._attributes - checked:  # a method that is found may read further names
            checked |= found
            if not all(self._attribute_passes(part, name) for name in found for part in self._parts):
                return False
        members = [vars(library)[name] for library in self._libraries for name in checked if name in vars(library)]
        return all(member in _LIBRARIES if type(member) is ModuleType else _is_operation(member) for member in members)

    def _part_passes(self, part: nn.Module) -> bool:
        if is_marked_cell(type(part)):
            return True
        if is_stock(type(part)):
            settings = (value for name, value in vars(part).items() if name not in _MODULE_INTERNALS)
            return all(is_setting(value) or _is_operation(value) for value in settings)
        own_classes = [cls for cls in type(part).__mro__[:-1] if not is_stock(cls)]
        special = (
            name for cls in own_classes for name, member in vars(cls).items() if name[:2] == "__" and callable(member)
        )
        return set(special) <= {"__init__", "__repr__"} and self._attribute_passes(part, "forward")

    def _attribute_passes(self, part: nn.Module, name: str) -> bool:
        if name in vars(part):
            return is_setting(vars(part)[name]) or _is_operation(vars(part)[name])
        for cls in type(part).__mro__:
            if name not in vars(cls):
                continue
            member = vars(cls)[name]
            if is_stock(cls):
                if name not in _TENSOR_METHODS_OF_MODULE:
                    return False
            elif is_setting(member):
                self.guards.append((vars(cls), name, member))
            elif not self._function_passes(getattr(member, "fget", getattr(member, "__func__", member))):
                return False
        return True

    def _function_passes(self, function: Any) -> bool:
        if type(function) is not FunctionType or set(function.__code__.co_freevars) - {"__class__"}:
            return False
        if function in self._functions:
            return True
        self._functions.add(function)
        found = _names_read(function.__code__)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        if found is None or not is_setting(defaults):
            return False
        self._attributes |= found.attributes
        return all(self._global_passes(function.__globals__, name) for name in sorted(found.globals))

    def _global_passes(self, namespace: dict[str, Any], name: str) -> bool:
        if name not in namespace:
            return name in _BUILTINS and hasattr(builtins, name)
        value = namespace[name]
        if type(value) is ModuleType:
            self._libraries.update(_LIBRARIES)
            return value in _LIBRARIES
        self.guards.append((namespace, name, value))
        return _is_operation(value) or self._function_passes(value)


def is_stock(cls: type) -> bool:
    return cls.__module__.startswith("torch.nn.modules.")


def _is_operation(value: Any) -> bool:
    """A function on tensors from torch, one from `math`, or a constant such as `torch.float32`."""
    if is_setting(value) or value is torch.Tensor or value is torch.tensor:  # which is patched while recording
        return True
    name = getattr(value, "__name__", "")
    if name in ("einsum", "split", "norm"):  # written in Python, around torch's own
        return getattr(torch, name) is value
    return callable(value) and any(getattr(home, name, None) is value for home in _OPERATION_HOMES)


@lru_cache(maxsize=1024)
def _names_read(code: CodeType) -> _Names | None:
    """None if the code, or a function inside it, writes to anything but its local variables."""
    globals_: set[str] = set()
    attributes: set[str] = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith(_FORBIDDEN_OPERATIONS):
            return None
        if instruction.opcode in dis.hasname:
            (globals_.add if "GLOBAL" in instruction.opname else attributes.add)(instruction.argval)
    for inner in (_names_read(constant) for constant in code.co_consts if type(constant) is CodeType):
        if inner is None:
            return None
        globals_ |= inner.globals
        attributes |= inner.attributes
    if attributes & _FORBIDDEN_NAMES or any(name.startswith("__") for name in attributes):
        return None
    return _Names(frozenset(globals_), frozenset(attributes))


_OPERATION_HOMES = (torch._C._VariableFunctions, functional, math)
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
