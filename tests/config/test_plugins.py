import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from xnmt_like.config import component_help, components_by_kind, load_plugins, plugins_of, register, registered
from xnmt_like.files.errors import InputError

PLUGIN = """from support.toys import ToyLayer
from xnmt_like.config import register

@register
class Mine(ToyLayer):
    version = 1
"""
RECIPE = "plugins: [%s]\na: {model.encoder: !Mine {input_dim: 3}}"


@pytest.fixture(autouse=True)
def forget_plugin_modules(tmp_path):
    yield
    for name, module in list(sys.modules.items()):
        if type(module) is type(sys) and str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path).resolve()


def test_a_file_is_found_beside_the_recipe_and_from_what_is_shown(load):
    file = write("sub/mine.py", PLUGIN)
    recipe = load(RECIPE % "mine.py", path="sub/r.yaml")
    model = recipe.experiments["a"].builder().get("model")
    assert (model.encoder.version, model.encoder.input_dim) == (1, 3)
    assert recipe.plugin_files == plugins_of(model.encoder) == load(recipe.show()).plugin_files == [file]


def test_a_module(load):
    write("my_package/__init__.py", "")
    file = write("my_package/layers.py", PLUGIN)
    recipe = load(RECIPE % "my_package.layers")
    assert recipe.plugin_files == [file]
    assert plugins_of(recipe.experiments["a"].builder().get("model")) == ["support.toys", "my_package.layers"]


def test_an_entry_point(build, monkeypatch, tmp_path):
    write("site/installed_layers.py", PLUGIN)
    write("site/layers-1.dist-info/METADATA", "Name: layers\nVersion: 1\n")
    write("site/layers-1.dist-info/entry_points.txt", "[xnmt_like.plugins]\nlayers = installed_layers\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert build(RECIPE % "").model.encoder.version == 1


def test_loading_again_or_a_copy_is_harmless_and_an_edit_is_noticed():
    load_plugins([write("mine.py", PLUGIN)])
    first = registered()["Mine"]
    load_plugins(["mine.py", shutil.copy("mine.py", "copy_of_mine.py")])
    assert registered()["Mine"] is first
    load_plugins([write("mine.py", PLUGIN.replace("1", "2"))])
    assert registered()["Mine"].version == 2
    load_plugins(["copy_of_mine.py"])
    assert registered()["Mine"] is first


def test_a_plugin_is_named_by_a_copy_that_still_exists():
    original, copy = write("mine.py", PLUGIN), write("model/mine.py", PLUGIN)
    load_plugins([original, copy])
    assert plugins_of(registered()["Mine"]()) == [original]
    original.unlink()
    assert plugins_of(registered()["Mine"]()) == [copy]


def test_the_files_that_a_plugin_imports_from_beside_it_count_as_part_of_it():
    helper, plugin = write("sub/my_sizes.py", "WIDTH = 3"), write("sub/mine.py", "import my_sizes\n" + PLUGIN)
    assert load_plugins([plugin]) == plugins_of(registered()["Mine"]()) == [helper, plugin]


def test_a_plugin_does_not_hide_a_module_of_its_name():
    load_plugins([write("sub/colorsys.py", PLUGIN)])
    assert hasattr(__import__("colorsys"), "rgb_to_hsv")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import json; json.loads('')", "JSONDecodeError"),
        ("def (", "SyntaxError"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit(3)", "SystemExit"),
    ],
)
def test_an_error_in_a_plugin_names_its_line(mistakes, code, expected):
    file = write("mine.py", PLUGIN + code)
    (found,) = mistakes(RECIPE % "mine.py")
    assert found.startswith(f"{file}:7: ")
    assert expected in found


@pytest.mark.parametrize(
    ("specs", "expected"),
    [("mien.py", "Did you mean 'mine.py'?"), ("no.such", "no plugin module"), ("mine.py, other.py", "defined by both")],
)
def test_plugins_that_cannot_be_used(mistakes, specs, expected):
    write("mine.py", PLUGIN)
    write("other.py", PLUGIN.replace("1", "2"))
    (found,) = mistakes(RECIPE % specs)
    assert found.startswith("r.yaml:1: ")
    assert expected in found


def test_a_plugin_cannot_take_a_built_in_tag():
    built_in = register(type("Mine", (), {"__module__": "xnmt_like.somewhere"}))
    with pytest.raises(InputError, match=r"mine.py:4: !Mine is a built-in tag"):
        load_plugins([write("mine.py", PLUGIN)])
    assert registered()["Mine"] is built_in


def test_help_comes_from_signatures_and_docstrings():
    entry = component_help("!ToyDeepLayer")
    assert entry.summary == entry.description == "Many layers."
    assert [(option.name, option.default, option.help) for option in entry.options[:2]] == [
        ("depth", "2", "How many."),
        ("input_dim", "!Ref {path: exp_global.default_layer_dim}", "The width of the input."),
    ]
    assert entry in components_by_kind()[entry.kind]
    assert component_help("ToyRegimen").options[2].default == "!ToyBatcher {batch_size: 32}"
    assert component_help("ToyBatcher").options[0].default is None
    with pytest.raises(InputError, match="Did you mean 'ToyBatcher'"):
        component_help("ToyBacher")


def test_the_package_does_not_import_torch():
    code = "import sys, xnmt_like.config; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
