import enum
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import Field
from support.toys import ToyExperiment, ToyTask

from xnmt_like.config import load_recipe, register


@pytest.mark.parametrize(
    ("option", "text", "value"),
    [
        ("rate", "1e-3", 0.001),
        ("rate", "2", 2.0),
        ("epochs", "1e3", 1000),
        ("epochs", "10_000", 10000),
        ("epochs", "~", None),
        ("method", "no", "no"),
        ("label", "no", "no"),
        ("label", "010", "010"),
        ("label", "12e3", "12e3"),
        ("label", "'null'", "null"),
        ("label", "2024-01-01", "2024-01-01"),
        ("label", "a\u2028b\x85c", "a\u2028b\x85c"),
        ("label", r'"\ud83d\ude00"', "\U0001f600"),
        ("src_file", "[1, no]", ["1", "no"]),
    ],
)
def test_the_type_decides_how_a_scalar_reads(build, option, text, value):
    found = getattr(build(f"a:\n  model: {{}}\n  train.{option}: {text}").train, option)
    assert (found, type(found)) == (value, type(value))


def test_an_unannotated_option_takes_plain_yaml_and_components(build):
    extra = build("a: {evaluate: [{extra: [no, 'no', 010, '1', 1e-3, null, !!str 2, !ToyVocab {words: [x]}]}]}")
    *plain, vocab = extra.evaluate[0].extra
    assert (plain, vocab.words) == ([False, "no", 8, "1", 0.001, None, "2"], ["x"])


def test_other_annotations_that_users_write(build, mistakes):
    class Colour(enum.Enum):
        RED = "red"

    @dataclass
    class Size:
        width: int

    @register
    class Odd(ToyTask):
        def __init__(
            self,
            path: Path,
            colour: Colour,
            size: Size,
            table: dict[int, float],
            either: int | str,
            hidden: "OnlyForCheckers",  # noqa: F821
            some: Annotated[list[Any], Field(min_length=1)],
        ):
            self.all = (path, colour, size, table, either, hidden)

    text = "a: {evaluate: [!Odd {path: 1, colour: red, size: {width: 2}, table: {1: 2}, either: '3', hidden: 4, "
    assert build(text + "some: [1]}]}").evaluate[0].all == (Path("1"), Colour.RED, Size(2), {1: 2.0}, "3", 4)
    assert "at least 1 item" in mistakes(text + "some: []}]}")[0]


def test_functions_and_protocols(build):
    train = build("a: {model: {}, train: {reward: !toy_reward {scale: 2}, stopper: !ToyStopper {}}}").train
    assert (train.reward("abc"), train.stopper.should_stop()) == (6, False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{EXP}-{EXP_DIR}-{OUT}-{DATA}", "a-sub-out-data"),
        pytest.param("{PID}", str(os.getpid()), id="PID"),
        ("{CORPUS}/x", "data/a/x"),
        ("{EXP} {UNKNOWN}", "{EXP} {UNKNOWN}"),
        ("{EXP} {", "{EXP} {"),
        ("{EXP.__class__}", "{EXP.__class__}"),
    ],
)
def test_placeholders(load, text, expected):
    recipe = f"a: {{exp_global.placeholders.CORPUS: '{{DATA}}/{{EXP}}', model: {{}}, train.label: '{text}'}}"
    assert load(recipe, path="sub/r.yaml").experiments["a"].options.get("train.label") == expected


def test_placeholders_in_defaults_and_numbers(build):
    train = build("a: {exp_global.placeholders: {N: 4}, model: {}, train.epochs: '{N}'}").train
    assert (train.label, train.epochs) == ("a", 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_as_people_save_it(load, encoding):
    text = "a:\n  model: {}\n  train.label: |\n    é\n    b\n"
    Path("saved.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_recipe("saved.yaml", root=ToyExperiment).show() == load(text).show()
