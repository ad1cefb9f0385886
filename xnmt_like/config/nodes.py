"""A recipe as data. Nodes know where they were written, and are never changed, so aliases and heirs can share them."""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from xnmt_like.files.errors import InputError

REF, DEFAULT, ID = "Ref", "Default", "_xnmt_id"
LOAD, RANDOM, REPEAT = "LoadSerialized", "RandomParam", "Repeat"
UNREAD = "not read"  # no recipe can write this tag: it stands for what could not be expanded


@dataclass(frozen=True)
class Place:
    file: str
    line: int | None = None

    def mistake(self, message: str) -> InputError:
        return InputError(message, self.file, self.line)

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


NOWHERE = Place("")


@dataclass(frozen=True)
class Scalar:
    """Text that is not yet a value: the type of its option decides how it reads."""

    text: str
    place: Place = NOWHERE
    quoted: bool = False
    tag: str | None = None
    anchored: bool = False

    @property
    def is_null(self) -> bool:
        return self.tag is None and not self.quoted and self.text in _NULLS


@dataclass(frozen=True)
class Sequence:
    items: tuple["Node", ...]
    place: Place = NOWHERE
    tag: str | None = None
    anchored: bool = False


class Entry(NamedTuple):
    key: Scalar
    value: "Node"


@dataclass(frozen=True)
class Origin:
    """Where in a saved experiment a component came from, and which of its options the recipe has changed."""

    load: Any
    steps: tuple[str, ...]
    changed: frozenset[str] = frozenset()

    def changing(self, options: Iterable[str]) -> "Origin":
        return replace(self, changed=self.changed.union(options))


@dataclass(frozen=True)
class Mapping:
    entries: dict[str, Entry] = field(default_factory=dict)
    place: Place = NOWHERE
    tag: str | None = None
    anchored: bool = False
    dotted: bool = False  # stands for one step of a dotted key, so it may reach into a list
    origin: Origin | None = None
    layers: tuple["Mapping", ...] = ()  # of a !LoadSerialized: what is to be merged into the thing that it loads

    def get(self, key: str) -> "Node | None":
        return self.entries[key].value if key in self.entries else None

    def without(self, *keys: str) -> "Mapping":
        return self._with_entries({key: entry for key, entry in self.entries.items() if key not in keys})

    def with_value(self, key: str, value: "Node") -> "Mapping":
        return self._with_entries({**self.entries, key: Entry(Scalar(key, value.place, True), value)})

    def _with_entries(self, entries: dict[str, Entry]) -> "Mapping":
        return Mapping(entries, self.place, self.tag, origin=self.origin, layers=self.layers)


Node: TypeAlias = Scalar | Sequence | Mapping

_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {
    spelling: value
    for word, value in {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGERS = {
    2: re.compile(r"[-+]?0b[01][01_]*"),
    8: re.compile(r"[-+]?0[0-7_]+"),
    16: re.compile(r"[-+]?0x[0-9a-fA-F][0-9a-fA-F_]*"),
    10: re.compile(r"[-+]?[0-9][0-9_]*"),
}
_FLOAT = re.compile(r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_LONGEST_NUMBER = 100


def natural_value(text: str) -> bool | int | float | str | None:
    """What unquoted text means in YAML 1.1, except that `1e-3` is a number, and dates and `1:30` stay text."""
    if text in _NULLS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    for base, pattern in _INTEGERS.items():
        if pattern.fullmatch(text):
            return int(text.replace("_", ""), base)
    if _FLOAT.fullmatch(text):
        return float(text.replace("_", ""))
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


def mapping_of(values: dict[str, Node], tag: str | None = None, place: Place = NOWHERE) -> Mapping:
    return Mapping({key: Entry(Scalar(key, place, True), value) for key, value in values.items()}, place, tag)


def node_of(value: Any, place: Place = NOWHERE, other: Callable[[Any], Node] | None = None) -> Node:
    """The node that reads as `value`. What is not plain data goes to `other`, or is a TypeError."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, list | tuple | set | frozenset):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return Sequence(tuple(node_of(item, place, other) for item in items), place)
    if isinstance(value, dict):
        keys = [scalar_of(key, place) for key in value]
        values = [node_of(item, place, other) for item in value.values()]
        return Mapping({key.text: Entry(key, item) for key, item in zip(keys, values, strict=True)}, place)
    if other is None or value is None or isinstance(value, str | numbers.Real):
        return scalar_of(value, place)
    return other(value)


def scalar_of(value: Any, place: Place = NOWHERE) -> Scalar:
    if isinstance(value, Enum):
        value = value.value
    if value is None:
        return Scalar("null", place)
    if isinstance(value, bool):
        return Scalar("true" if value else "false", place)
    if isinstance(value, numbers.Integral):
        return Scalar(str(int(value)), place)
    if isinstance(value, numbers.Real):
        return Scalar(_float_text(float(value)), place)
    if isinstance(value, str | os.PathLike):
        return Scalar(os.fspath(value), place, quoted=True)
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _float_text(value: float) -> str:
    if not math.isfinite(value):
        return repr(value).replace("inf", ".inf").replace("nan", ".nan")
    # Other YAML 1.1 readers take an exponent without a point for text.
    return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")


def list_index(step: str) -> int | None:
    return int(step) if re.fullmatch(r"[0-9]{1,9}", step) else None


def in_words(node: Node) -> str:
    """The node as a message names it."""
    if node.tag is not None:
        return f"!{node.tag}"
    if isinstance(node, Scalar):
        return "null" if node.is_null else repr(node.text if len(node.text) <= 60 else node.text[:57] + "...")
    return "a list" if isinstance(node, Sequence) else "a mapping"
