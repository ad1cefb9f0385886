"""What is known about a call before it runs: everything but the contents of its tensors."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple, Protocol

import torch

from xnmt_like.autobatch.thread_state import State

shares_memory: Callable[[torch.Tensor, torch.Tensor], bool] = torch._C._is_alias_of  # type: ignore[attr-defined]


class Kind:
    """The static properties of a value. Kinds are interned, so that they hash and compare by identity."""

    __slots__ = ("device", "dtype", "is_number", "is_vector", "numel", "requires_grad", "shape", "shared")

    def __init__(
        self,
        shape: torch.Size,
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool = False,
        shared: Hashable = None,
        is_number: bool = False,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.requires_grad = requires_grad
        self.shared = shared  # names a parameter, or a function of parameters: the same value in all calls of a group
        self.is_number = is_number  # a Python number passed as data, so that calls which differ in it are still alike
        self.numel = math.prod(shape)
        self.is_vector = self.numel == (shape[-1] if shape and dtype.is_floating_point else 1)  # or a single index


INT = Kind(torch.Size(), torch.int64, torch.device("cpu"), is_number=True)
FLOAT = Kind(torch.Size(), torch.float64, torch.device("cpu"), is_number=True)


@dataclass(frozen=True, slots=True)
class Slot:
    """Stands for an operand among a call's arguments."""

    index: int


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Reference:
    """Stands for a module among the arguments of a batched form. There is one for each module."""

    module: torch.nn.Module
    settings: Hashable

    def __repr__(self) -> str:
        return f"module {id(self.module)}"


class Site(NamedTuple):
    """Where the user's code makes a call."""

    code: CodeType
    instruction: int
    line: int

    def __str__(self) -> str:
        return f"{self.code.co_filename}:{self.line}"


class Runner(Protocol):
    def run(self, group: Any) -> Sequence[Any]:
        """A batch of values for each output of the group's calls."""


class Signature:
    """A function with its plain arguments, and the kinds of its operands and outputs."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        operands: Sequence[Kind],
        state: State,
        site: Site | None,
    ) -> None:
        self.function = function
        self.name = name_of(function)
        self.args, self.kwargs = args, kwargs  # with a Slot for each operand
        self.operands = tuple(operands)
        self.state = state
        self.site = site
        self.outputs: tuple[Kind, ...] = ()
        self.structure: Any = Slot(0)  # the result with a Slot for each output, or `tuple` for a flat one
        self.only_output: Kind | None = None  # set when the result is one new tensor, which is the quickest to record
        self.view_of: int | None = None  # the operand whose memory the outputs share
        self.is_identity = False  # it returns that operand itself
        self.is_random = False
        self.ragged: set[int] = set()  # the operands that a batched form takes as `Ragged`
        self.runner: Runner | None = None  # None if the call must run alone, for the `reason` below
        self.reason = ""
        self.group_key: Hashable = None  # calls with equal keys can run together

    def set_outputs(self, kinds: Sequence[Kind], structure: Any) -> None:
        is_flat = type(structure) is tuple and structure == tuple(Slot(index) for index in range(len(kinds)))
        self.outputs, self.structure = tuple(kinds), tuple if is_flat else structure
        self.only_output = kinds[0] if type(structure) is Slot and self.view_of is None else None

    def call(self, operands: Sequence[Any]) -> Any:
        args = [operands[arg.index] if type(arg) is Slot else fill(arg, operands) for arg in self.args]
        return self.function(*args, **fill(self.kwargs, operands)) if self.kwargs else self.function(*args)

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    @cached_property
    def plain_arguments(self) -> str:
        """A hashable form of the arguments that tells 1, 1.0 and True apart."""
        return repr((self.args, self.kwargs))


def name_of(function: Callable[..., Any]) -> str:
    """`add` for `torch.add` and `Tensor.add` alike, `T` for the property's getter, the class's name for a module."""
    name = getattr(function, "__name__", type(function).__name__)
    if name == "__get__":
        descriptor = function.__self__  # type: ignore[attr-defined]
        return getattr(descriptor, "fget", descriptor).__name__
    return name


def names(text: str) -> frozenset[str]:
    """Keeps long lists of names readable."""
    return frozenset(text.split())


def rebuild(sequence: Any, items: list[Any]) -> Any:
    """A list, tuple or named tuple of the same type with other items."""
    return type(sequence)._make(items) if hasattr(sequence, "_make") else type(sequence)(items)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to all that nested lists, tuples, dicts and slices hold."""
    cls = type(value)
    if cls is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if cls is slice:
        return slice(function(value.start), function(value.stop), function(value.step))
    if cls is list or cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "__match_args__")):
        return rebuild(value, [map_leaves(function, item) for item in value])
    return function(value)


def leaves(value: Any) -> Iterator[Any]:
    cls = type(value)
    if cls is slice:
        yield from (value.start, value.stop, value.step)
    elif cls is dict or cls is list or issubclass(cls, tuple):
        for item in value.values() if cls is dict else value:
            yield from leaves(item)
    else:
        yield value


def fill(template: Any, values: Sequence[Any]) -> Any:
    """The template with each Slot replaced by its value."""
    return map_leaves(lambda leaf: values[leaf.index] if type(leaf) is Slot else leaf, template)


def assemble(structure: Any, outputs: Sequence[Any]) -> Any:
    """A call's result from its `structure` and outputs."""
    return tuple(outputs) if structure is tuple else fill(structure, outputs)
