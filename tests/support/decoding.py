"""Tiny translators and files for tests of decoding."""

import torch

from xnmt_like.config import load_recipe
from xnmt_like.data.corpus import Pair
from xnmt_like.files.errors import RecipeError
from xnmt_like.runner.building import build_experiment
from xnmt_like.runner.components import register_builtins
from xnmt_like.runner.experiment import Experiment

SOURCES = ["a b c", "b", "c c a b a", "d a"]
TARGETS = ["x y z", "y", "z z x y x", "w x"]
SRC_READER = "!PlainTextReader {vocab: !Vocab {i2w: ['<s>', '</s>', a, b, c, d]}}"
TRG_READER = "!PlainTextReader {vocab: !Vocab {i2w: ['<s>', '</s>', x, y, z, w]}}"
READERS = f"src_reader: {SRC_READER}, trg_reader: {TRG_READER}"


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def build(folder, model, rest="", seed=1):
    """The experiment of a recipe with this model. The files src and trg are in the folder, which {D} stands for."""
    register_builtins()
    write(folder / "src", SOURCES)
    write(folder / "trg", TARGETS)
    recipe = folder / "recipe.yaml"
    recipe.write_text(
        f"one: !Experiment\n  exp_global: {{default_layer_dim: 8, dropout: 0.0, seed: {seed}}}\n"
        f"  model: {model}\n  {rest}"
    )
    loaded = load_recipe(recipe, root=Experiment, placeholders={"D": str(folder)})
    if loaded.mistakes:
        raise RecipeError(loaded.mistakes)
    return build_experiment(loaded.experiments["one"])


def translator(folder, options="", seed=1):
    return build(folder, f"!DefaultTranslator {{{READERS}, {options}}}", seed=seed).model


def pairs_of(model):
    return [Pair(model.src_reader.parse(s), model.trg_reader.parse(t)) for s, t in zip(SOURCES, TARGETS, strict=True)]


def stepwise_log_probs(model, pair):
    """(target tokens, vocabulary), as a search sees them."""
    decoding = model.start_decoding([pair.src])
    return torch.cat([decoding.step(torch.tensor([token])) for token in [0, *pair.trg[:-1]]])
