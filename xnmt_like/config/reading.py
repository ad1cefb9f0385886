"""Reads merged nodes as values of their options, and says what is wrong with those that do not fit."""

import difflib
import re
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic

from xnmt_like.config import limits
from xnmt_like.config.items import (
    Broken,
    Group,
    Item,
    Missing,
    Opaque,
    Part,
    Plain,
    Reference,
    Slot,
    is_plain,
    plain_value,
    steps_of,
)
from xnmt_like.config.nodes import (
    DEFAULT,
    ID,
    REF,
    Mapping,
    Node,
    Place,
    Scalar,
    Sequence,
    in_words,
    mapping_of,
    natural_value,
    node_of,
)
from xnmt_like.config.options import DefaultComponent, Reads, Writes
from xnmt_like.config.parsing import too_deep
from xnmt_like.config.placeholders import Placeholders
from xnmt_like.config.registry import Registration, registration_of, registrations
from xnmt_like.config.shapes import Form, Shape
from xnmt_like.config.signatures import NO_DEFAULT, Option
from xnmt_like.files.errors import InputError, suggest


@dataclass
class Findings:
    """What loading one file has found so far."""

    mistakes: list[InputError] = field(default_factory=list)
    warnings: list[InputError] = field(default_factory=list)
    values: int = 0

    def count(self, values: int, place: Place) -> None:
        self.values += values
        if self.values > limits.MAX_RESOLVED_VALUES:
            limit = f"{limits.MAX_RESOLVED_VALUES:,}"
            raise place.mistake(f"All filled in, the experiments are over the limit of {limit} values.")


class Reader:
    """Reads one experiment. With no placeholders it reads a saved description: text as it is, and nothing filled in."""

    def __init__(self, findings: Findings, placeholders: Placeholders | None) -> None:
        self.findings, self._placeholders = findings, placeholders
        self.fills_in = placeholders is not None
        self.named: dict[str, Part] = {}

    def refuse(self, slot: Slot, message: str, place: Place | None = None) -> Broken:
        self.findings.mistakes.append((place or slot.place).mistake(message.strip()))
        return Broken(slot)

    def mismatch(self, slot: Slot, found: str, advice: str = "") -> Broken:
        return self.refuse(slot, f"{slot.label} takes {slot.option.shape.in_words()}, not {found}. {advice}")

    def read(self, node: Node, slot: Slot) -> Item:
        self.findings.count(1, slot.place)
        if len(slot.steps) > limits.MAX_DEPTH:
            raise too_deep(slot.place)
        if node.tag is not None:
            return self._tagged(node, replace(slot, place=node.place))
        if isinstance(node, Scalar):
            return self._scalar(node, slot)
        forms = slot.option.shape.containers("list" if isinstance(node, Sequence) else "dict")
        if isinstance(node, Mapping):
            forms = forms or [form for form in slot.option.shape.forms if form.is_record]
        if not forms:
            return self.mismatch(slot, in_words(node), _advice(node, slot.option.shape))
        return self._first_that_fits(node, slot, forms)

    def default(self, slot: Slot) -> Item:
        """The value of an option that neither the recipe nor a reference gives."""
        option = slot.option
        if self.fills_in and option.default_component and registration_of(option.default_component.component):
            return self.read(_default_node(option.default_component, slot.place), slot)
        if option.default is NO_DEFAULT:
            return Missing(slot)
        try:
            item = Reader(Findings(), self._placeholders).read(node_of(option.default, slot.place), slot)
        except TypeError:
            item = Broken(slot)
        if not is_plain(item):
            return Opaque(slot, option.default, is_own_default=True)
        item.is_own_default = plain_value(item) == option.default
        return item

    def _scalar(self, node: Scalar, slot: Slot) -> Item:
        text = portable = node.text
        if self._placeholders and "{" in text:
            portable = self._placeholders.portable(text, slot.place)
            text = self._placeholders.expand(portable, slot.place)
        self.findings.count(len(text) // limits.CHARACTERS_PER_VALUE, slot.place)
        try:
            value, written, form = _read_scalar(replace(node, text=text), slot.option.shape)
        except ValueError as error:
            return self.mismatch(slot, in_words(node), str(error) or _advice(node, slot.option.shape))
        file = next((marker for marker in form.metadata if isinstance(marker, Reads | Writes)), None)
        is_text = isinstance(written, str) or text != portable
        return Plain(slot, value, portable if is_text else written, file if value is not None else None)

    def _first_that_fits(self, node: Sequence | Mapping, slot: Slot, forms: list[Form]) -> Item:
        for form in forms[:-1]:
            trial = Reader(Findings(values=self.findings.values), self._placeholders)
            trial._group(node, slot, form)
            self.findings.values = trial.findings.values
            if not trial.findings.mistakes:
                return self._group(node, slot, form)
        return self._group(node, slot, forms[-1])

    def _group(self, node: Sequence | Mapping, slot: Slot, form: Form) -> Item:
        if isinstance(node, Mapping):
            group = self._dict(node, slot, form)
        elif form.length not in (None, len(node.items)):
            return self.mismatch(slot, f"a list of {len(node.items)}")
        else:
            group = Group(slot, form.origin if form.origin in (tuple, set, frozenset) else list)
            for index, item in enumerate(node.items):
                inner = _inner(slot, str(index), form.item(index), item.place, f"Item {index} of {_lower(slot.label)}")
                group.children[str(index)] = self.read(item, inner)
        try:
            if is_plain(group) or not form.is_record:
                group.container, container = list if group.keys is None else dict, group.container
                form.validate(plain_value(group))
                group.container = form.validate if form.is_record and is_plain(group) else container
                plain_value(group)
        except (ValueError, TypeError) as error:
            return self.refuse(slot, f"{slot.label} cannot take this value: {_reason(error)}.")
        return group

    def _dict(self, node: Mapping, slot: Slot, form: Form) -> Group:
        key_shape, value_shape = (form.arguments[0], form.arguments[-1])
        keys, children = [], {}
        for name, (key, value) in node.entries.items():
            inner = _inner(slot, name, value_shape, key.place, f"{name!r} in {_lower(slot.label)}")
            try:
                keys.append(_read_scalar(key, key_shape)[0])
                children[name] = self.read(value, inner)
            except InputError:
                raise
            except ValueError:
                message = f"The keys of {_lower(slot.label)} take {key_shape.in_words()}, not {name!r}."
                self.refuse(inner, f"{message} {key_shape.suggestion(name)}")
        return Group(slot, dict, keys, children=children)

    def _tagged(self, node: Node, slot: Slot) -> Item:
        tag, shape = node.tag or "", slot.option.shape
        registration = registrations().get(tag)
        if tag == DEFAULT:
            return self.refuse(slot, "!Default can only be the value of an option. Remove it here.")
        if registration is None and tag != REF:
            return self.refuse(slot, f"There is no tag !{tag}. {_suggest_tag(tag, shape)}")
        if not isinstance(node, Mapping):
            example = "path: model.encoder" if tag == REF else "option: value"
            return self.refuse(slot, f"!{tag} takes a mapping of options, as in !{tag} {{{example}}}.")
        if registration is None:
            return self._reference(node, slot)
        part = self._part(node, slot, registration)
        return part if registration.fits(shape) else self.mismatch(slot, f"!{tag}", _suggest_tag(tag, shape))

    def _reference(self, node: Mapping, slot: Slot) -> Item:
        for name, (key, _) in node.without("path", "name", "default").entries.items():
            advice = "It stands for another part of the experiment: give it 'path' or 'name', or replace it with a tag."
            return self.refuse(slot, f"!Ref has no option {name!r}. {advice}", key.place)
        targets = {key: value for key in ("path", "name") if (value := node.get(key)) is not None}
        texts = {key: value.text for key, value in targets.items() if isinstance(value, Scalar)}
        if len(targets) != 1 or not texts:
            return self.refuse(slot, "!Ref takes either a path or a name, as in !Ref {path: model.encoder}.")
        paths = [steps_of(texts["path"])] if "path" in texts else []
        return Reference(slot, paths, texts.get("name"), node.get("default"))

    def _part(self, node: Mapping, slot: Slot, registration: Registration) -> Part:
        part, signature = Part(slot, registration), registration.signature
        self._name(part, node.get(ID))
        misspelt = self._unknown_options(node, part)
        linked = getattr(registration.component, "linked_options", {})
        links = (*((slot.steps + steps_of(a), slot.steps + steps_of(b)) for a, b in linked.items()), *slot.links)
        default, preset = slot.option.default_component, {}
        if self.fills_in and default is not None and default.component is registration.component:
            preset = default.options
        for name in dict.fromkeys([*signature.options, *node.entries]):
            if (option := signature.option(name)) is None:
                continue
            inner = Slot((*slot.steps, name), option, f"{name!r} of !{registration.tag}", slot.place, False, links)
            if name in node.entries:
                key, value = node.entries[name]
                item = self.read(value, replace(inner, place=key.place, given=slot.given))
            elif name in preset:
                item = self.read(_default_node(preset[name], slot.place), inner)
            else:
                item = Broken(inner) if name in misspelt else self._left_out(inner)
            part.children[name] = item
        return part

    def _left_out(self, slot: Slot) -> Item:
        self.findings.count(1, slot.place)
        paths = [target for steps, target in slot.links if steps == slot.steps][:1]
        if slot.option.default_ref is not None:
            paths.append(steps_of(slot.option.default_ref.path))
        return Reference(slot, paths) if paths and self.fills_in else self.default(slot)

    def _unknown_options(self, node: Mapping, part: Part) -> set[str]:
        """Reports them, and returns the options that were probably meant, which then are not also called missing."""
        signature, meant = part.registration.signature, set()
        for name, (key, _) in node.entries.items():
            if signature.option(name) is None and not name.startswith("_"):
                known = [*signature.options, *([] if part.slot.steps else ["extends"])]
                advice = suggest(name, known, most=40) if known else "It takes no options."
                self.refuse(part.slot, f"!{part.registration.tag} has no option {name!r}. {advice}", key.place)
                meant.update(difflib.get_close_matches(name.lower(), known, n=1))
        return meant

    def _name(self, part: Part, name: Node | None) -> None:
        if name is None:
            return
        if not isinstance(name, Scalar):
            self.refuse(part.slot, f"{ID} takes a name, not {in_words(name)}.", name.place)
        elif (first := self.named.setdefault(name.text, part)) is not part:
            message = f"The {ID} {name.text!r} is on both {first.slot.path} and {part.slot.path}. Rename one"
            self.refuse(part.slot, f"{message}, or share one object with !Ref {{name: {name.text}}}.", name.place)


def _read_scalar(node: Scalar, shape: Shape) -> tuple[Any, Any, Form]:
    """The value, the plain data that it was made from, and the alternative that took it."""
    natural = natural_value(node.text)
    readings: list[Any] = [None] if node.is_null else [node.text] if natural is None else [natural, node.text]
    if node.quoted:
        readings.reverse()
    if isinstance(natural, float) and natural.is_integer():
        readings.append(int(natural))
    forms = [form for form in shape.forms if form.kind in ("scalar", "any")]
    # An exact type goes first, or `float | int` would turn 1 into 1.0. Paths and enums are made from text, last.
    attempts = [(r, form, True) for r in readings for form in sorted(forms, key=lambda f: f.type is not type(r))]
    attempts += [(r, form, False) for r in readings for form in forms if form.type not in (int, float, str)]
    reason = ""
    for reading, form, strict in attempts:
        try:
            value = form.validate(reading, strict=strict)
        except ValueError as error:
            kinds = {e["type"] for e in error.errors()} if isinstance(error, pydantic.ValidationError) else set()
            if kinds & {"value_error", "assertion_error", "string_pattern_mismatch", "string_too_short"}:
                reason = _reason(error) + "."
        else:
            return value, value if type(value) in (bool, int, float) else reading, form
    raise ValueError(reason)


def _reason(error: Exception) -> str:
    if not isinstance(error, pydantic.ValidationError):
        return str(error).rstrip(".")
    problems = ((".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors())
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems).rstrip(".")


def _inner(slot: Slot, step: str, shape: Shape, place: Place, label: str) -> Slot:
    return replace(slot, steps=(*slot.steps, step), option=Option(step, shape), label=label, place=place)


def _lower(label: str) -> str:
    return label[:1].lower() + label[1:]


def _default_node(value: Any, place: Place) -> Node:
    def component(default: Any) -> Node:
        registration = registration_of(default.component) if isinstance(default, DefaultComponent) else None
        if registration is None:
            raise TypeError(f"A DefaultComponent's options are plain values or DefaultComponents, not {default!r}.")
        options = {name: _default_node(option, place) for name, option in default.options.items()}
        return mapping_of(options, registration.tag, place)

    return node_of(value, place, component)


def _fitting_tags(shape: Shape) -> list[str]:
    return sorted(f"!{tag}" for tag, entry in registrations().items() if entry.product and entry.fits(shape))


def _suggest_tag(tag: str, shape: Shape) -> str:
    fitting = _fitting_tags(shape)
    if f"!{tag}" not in fitting and tag in registrations():
        return f"Choose from: {', '.join(fitting)}." if fitting else ""
    advice = suggest(f"!{tag}", [*fitting, f"!{REF}", f"!{DEFAULT}"], most=20)
    return advice if advice.startswith("Did") else f"{advice} A tag of your own needs its file under 'plugins'."


def _advice(node: Node, shape: Shape) -> str:
    """How to mend a value of the wrong kind."""
    if isinstance(node, Mapping) and len(node.entries) == 1 and re.fullmatch("[A-Z_]+", name := min(node.entries)):
        return f'Put a placeholder in quotes: "{{{name}}}".'
    if isinstance(node, Scalar) and (close := shape.suggestion(node.text)):
        return close
    if any(form.kind == "component" for form in shape.forms) and (tags := _fitting_tags(shape)):
        return f"Give it a tag. {suggest('!' + node.text if isinstance(node, Scalar) else '', tags, most=20)}"
    if shape.containers("list") and not isinstance(node, Sequence):
        return "Put it in [brackets], or start each item with '- '."
    examples = {bool: "true", int: "2", float: "0.1"}
    fitting = (text for form in shape.forms if (text := examples.get(form.type)) and _fits(text, shape))
    example = next(fitting, None)
    return f"Write a value such as {example}." if example else "Change the value."


def _fits(text: str, shape: Shape) -> bool:
    try:
        _read_scalar(Scalar(text), shape)
    except ValueError:
        return False
    return True
