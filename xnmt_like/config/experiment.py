"""One experiment of a recipe, checked and ready to build."""

import math
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from xnmt_like.config.building import Builder, Substitute
from xnmt_like.config.items import Group, Item, Link, Part, Plain, is_plain, portable_value, walk
from xnmt_like.config.nodes import REF, Entry, Mapping, Node, Place, Sequence, mapping_of, node_of, scalar_of
from xnmt_like.config.options import Reads, Writes
from xnmt_like.config.view import Options, mistake_at
from xnmt_like.files.errors import InputError


@dataclass(frozen=True)
class FileOption:
    """A file that an experiment reads or writes: its path, and the dotted path of the option that names it."""

    value: str
    option: str
    or_name: bool
    _place: Place = field(repr=False)

    def mistake(self, message: str) -> InputError:
        return self._place.mistake(message)


class ExperimentSpec:
    """An experiment with everything merged and filled in, and nothing built."""

    def __init__(self, name: str, root: Item, folder: str) -> None:
        self.name = name
        self.options = Options(root, root)
        self._root, self._folder = root, folder

    def inputs(self) -> list[FileOption]:
        return self._files(Reads)

    def outputs(self) -> list[FileOption]:
        return self._files(Writes)

    def _files(self, kind: type) -> list[FileOption]:
        items = (item for item in walk(self._root) if isinstance(item, Plain) and isinstance(item.file, kind))
        return [
            FileOption(str(item.value), item.slot.path, getattr(item.file, "or_name", False), item.slot.place)
            for item in items
        ]

    def mistake(self, option_path: str, message: str) -> InputError:
        """A mistake at the line of an option, or of the nearest thing that holds it."""
        return mistake_at(self._root, option_path, message)

    def flat(self, incidental: bool = False) -> dict[str, Any]:
        """Every option by dotted path, as JSON values that stay the same when the recipe, data or output moves.

        A component's own path has its "!Tag", and a reference to a component the path of its target.
        """
        return dict(_flat_below(self._root, incidental))

    def builder(self, substitute: Substitute | None = None) -> Builder:
        return Builder(self._root, substitute)


def _flat_below(parent: Item, incidental: bool) -> Iterator[tuple[str, Any]]:
    for item in parent.children.values():
        if item.slot.option.incidental and not incidental:
            continue
        if is_plain(item):
            yield item.slot.path, _as_json(portable_value(item))
        elif isinstance(item, Link):
            yield item.slot.path, item.target_path
        else:
            if isinstance(item, Part):
                yield item.slot.path, f"!{item.registration.tag}"
            yield from _flat_below(item, incidental)


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {scalar_of(key).text: _as_json(item) for key, item in value.items()}
    return scalar_of(value).text if isinstance(value, float) and not math.isfinite(value) else value


def written_out(experiment: ExperimentSpec, absent: Collection[str]) -> Node:
    """The experiment as a recipe would give it in full. `absent` names the experiments that do not come along."""
    node = _node(experiment._root, tuple(f"{{OUT}}/{name}/" for name in absent))
    if not isinstance(node, Mapping):
        return Mapping()
    exp_global = node.get("exp_global")
    texts = (item.portable for item in walk(experiment._root) if isinstance(item, Plain))
    if isinstance(exp_global, Mapping) and any("{EXP_DIR}" in str(text) for text in texts):
        # Saved in another folder, the recipe must still find the files beside the original.
        own = exp_global.get("placeholders")
        own = own if isinstance(own, Mapping) else Mapping()
        own = own.with_value("EXP_DIR", scalar_of(os.path.abspath(experiment._folder)))
        node = node.with_value("exp_global", exp_global.with_value("placeholders", own))
    return node.without("name")


def _node(item: Item, left_behind: tuple[str, ...]) -> Node | None:
    if isinstance(item, Plain):
        stays = isinstance(item.file, Reads) and f"{item.portable}/".startswith(left_behind)
        return node_of(os.path.abspath(item.value) if stays else item.portable)
    if isinstance(item, Link):
        if item.attributes and not item.slot.given:
            return None  # left out, it finds the same attribute or falls back in the same way
        default = _node(item.otherwise, left_behind) if item.otherwise else None
        return mapping_of({"path": scalar_of(item.target_path), **({"default": default} if default else {})}, REF)
    nodes = {name: _node(child, left_behind) for name, child in item.children.items()}
    if isinstance(item, Part):
        return mapping_of({name: node for name, node in nodes.items() if node}, item.registration.tag)
    if not isinstance(item, Group):
        return None
    values = [node or scalar_of(None) for node in nodes.values()]
    if item.keys is None:
        return Sequence(tuple(values))
    keys = map(scalar_of, item.keys)
    return Mapping({key.text: Entry(key, value) for key, value in zip(keys, values, strict=True)})
