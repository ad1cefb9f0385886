"""A saved experiment as data, and what a recipe's `!LoadSerialized` keeps of it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from xnmt_like.config.items import Group, Item, Link, Part, Plain, Steps, steps_of
from xnmt_like.config.nodes import REF, Entry, Mapping, Node, Scalar, Sequence, mapping_of, natural_value, node_of
from xnmt_like.config.options import Writes
from xnmt_like.config.parsing import parse_file
from xnmt_like.config.writing import to_yaml
from xnmt_like.files.errors import InputError
from xnmt_like.files.formats import require_format

if TYPE_CHECKING:
    from xnmt_like.config.experiment import ExperimentSpec

FORMAT = 1


@dataclass(frozen=True)
class SavedExperiment:
    """Every option with its resolved value, and the placeholders left standing."""

    name: str
    node: Mapping
    models: dict[str, str]  # from the path of each model in the experiment to its path in the saved model

    def as_yaml(self) -> str:
        head = {"format": node_of(FORMAT), "name": node_of(self.name), "models": node_of(self.models)}
        return to_yaml(mapping_of({**head, "experiment": self.node}))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "SavedExperiment":
        top = parse_file(path, [])
        keys = ("format", "name", "models", "experiment")
        version, name, models, node = (top.get(key) if isinstance(top, Mapping) else None for key in keys)
        require_format(natural_value(version.text) if isinstance(version, Scalar) else None, FORMAT, path)
        if not (isinstance(name, Scalar) and isinstance(models, Mapping) and isinstance(node, Mapping)):
            raise InputError("is damaged: it describes no experiment.", path)
        paths = {key: value.text for key, (_, value) in models.entries.items() if isinstance(value, Scalar)}
        return cls(name.text, node, paths)

    @classmethod
    def of_model(cls, description: Node) -> "SavedExperiment":
        """For a model that was saved from Python, with no experiment around it."""

        def below_model(node: Node, _: Steps) -> Node:
            if isinstance(node, Mapping) and node.tag == REF:
                return reference_to(("model", *target_of(node)), node)
            return node

        return cls("", mapping_of({"model": transformed(description, below_model)}), {"model": ""})


@dataclass(eq=False)
class Load:
    """One `!LoadSerialized` of an experiment."""

    node: Mapping  # as the recipe has it
    steps: Steps  # where it stands
    options: Part  # its own options, without `overwrite`
    store: "Store"
    locations: dict[Steps, Steps] = field(default_factory=dict)  # of the saved parts, in the saved model
    problem: InputError | None = None  # why the file cannot be loaded; a mistake only if the experiment is to run

    def option(self, name: str) -> Any:
        item = self.options.children[name]
        return item.value if isinstance(item, Plain) else None


class Store(Protocol):
    """Where saved experiments come from."""

    def find(self, filename: str, earlier: "dict[str, ExperimentSpec]") -> tuple[SavedExperiment, Path]:
        """The experiment that is saved there, or that an earlier one will save there, and its folder.

        Raises an `InputError` if there is none.
        """

    def carry_over(self, built: Any, saved: Any, path: str, *, allow_extra: bool, allow_missing: bool) -> None:
        """Gives a component that was built with changed options the weights of the saved one."""


def location_of(part: Part) -> Steps | None:
    """Where a loaded part is in its saved model. None for a fresh one, and for one that has no state, as a trainer."""
    return None if part.origin is None else part.origin.load.locations.get(part.origin.steps)


def is_intact(item: Item) -> bool:
    """Whether it is part of a saved model and nothing that it is made of has changed, so it need not be built."""
    return isinstance(item, Part) and location_of(item) is not None and _is_unchanged(item)


def is_kept_with_model(part: Part, option: str) -> bool:
    """Whether a loaded part's `saved_options` have stored what this option stands for, such as a file's contents."""
    component, item = part.registration.component, part.children[option]
    if part.origin is None or location_of(part) is None or not hasattr(component, "saved_options"):
        return False
    is_own = option in part.origin.changed or option in getattr(component, "unsaved_options", ())
    return not is_own and not _is_output(item)


def _is_unchanged(item: Item) -> bool:
    if isinstance(item, Link):
        return not item.slot.given or _is_unchanged(item.target)
    if isinstance(item, Part) and item.slot.given and (item.origin is None or item.origin.changed):
        return False
    if isinstance(item, Part) and not all(map(_is_default, _unsaved(item))):
        return False
    if isinstance(item, Part | Group):
        return all(map(_is_unchanged, item.children.values()))
    return not _is_output(item)


def _is_output(item: Item) -> bool:
    """An output belongs to the experiment that writes it, and {EXP} in its name now stands for another."""
    return isinstance(item, Plain) and isinstance(item.file, Writes)


def _unsaved(part: Part) -> list[Item]:
    names = getattr(part.registration.component, "unsaved_options", ())
    return [child for name, child in part.children.items() if name in names]


def _is_default(item: Item) -> bool:
    return isinstance(item, Plain) and item.value == item.slot.option.default


def children_of(node: Node) -> dict[str, Node]:
    if isinstance(node, Sequence):
        return {str(index): item for index, item in enumerate(node.items)}
    return {name: value for name, (_, value) in node.entries.items()} if isinstance(node, Mapping) else {}


def with_children(node: Node, children: dict[str, Node]) -> Node:
    """`node` with other values in the same positions."""
    if isinstance(node, Sequence):
        return replace(node, items=tuple(children.values()))
    if isinstance(node, Mapping):
        return replace(node, entries={name: Entry(node.entries[name].key, value) for name, value in children.items()})
    return node


def transformed(node: Node, change: Callable[[Node, Steps], Node], steps: Steps = ()) -> Node:
    """The tree with `change` applied to each node, children first."""
    children = {key: transformed(child, change, (*steps, key)) for key, child in children_of(node).items()}
    return change(with_children(node, children), steps)


def target_of(reference: Mapping) -> Steps:
    path = reference.get("path")
    return steps_of(path.text) if isinstance(path, Scalar) else ()


def reference_to(steps: Steps, like: Node) -> Mapping:
    base = like if isinstance(like, Mapping) and like.tag == REF else Mapping({}, like.place, REF)
    return replace(base.with_value("path", Scalar(".".join(steps), like.place, quoted=True)), origin=None)
