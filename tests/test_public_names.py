"""What the manual tells users to import is public, and what is public can be imported."""

import importlib
import re
import subprocess
import sys

import pytest
from support.experiments import ROOT

PUBLIC = ("xnmt_like", "xnmt_like.autobatch", "xnmt_like.distill", "xnmt_like.rl")


@pytest.mark.parametrize("package", PUBLIC)
def test_each_listed_name_exists(package):
    module = importlib.import_module(package)
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_the_manual_and_the_recipes_import_only_public_names():
    for file in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/**/*.py")]:
        text = file.read_text(encoding="utf-8")
        for package, names in re.findall(r"^from (xnmt_like\S*) import (\([^)]*\)|.*)", text, re.MULTILINE):
            assert package in PUBLIC, file
            for name in re.findall(r"\w+", names):
                assert hasattr(importlib.import_module(package), name), (file, name)


def test_metrics_are_found_by_name_in_a_program_that_has_imported_nothing_else():
    program = "from xnmt_like.evaluation.metric import build_metrics; build_metrics('bleu,macro_f1,mae,sentence_bleu')"
    subprocess.run([sys.executable, "-c", program], check=True)
