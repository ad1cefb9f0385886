import copy
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.toys import ToyDeepLayer, ToyLayer, ToyModel, ToyRegimen, ToyTask, ToyVocab, reward

from xnmt_like.config import describe, rebuild, register
from xnmt_like.files.errors import XnmtLikeError


def saved_moved_and_rebuilt(component):
    Path("saved").mkdir()
    Path("saved/d.yaml").write_text(describe(component, Path("saved")), encoding="utf-8")
    return rebuild(Path("saved").rename("moved") / "d.yaml")


def test_a_component_from_a_recipe_needs_no_experiment_around_it(build):
    text = "a: {exp_global.default_layer_dim: 6, model: {vocab: {words: [x, y]}, decoder: !ToyDeepLayer {depth: 3}}}"
    model = saved_moved_and_rebuilt(build(text).model)
    assert (model.vocab.words, model.decoder.depth, model.decoder.input_dim) == (["x", "y"], 3, 6)
    assert model.encoder.vocab is model.vocab


def test_a_copy_of_a_component_from_python_keeps_its_options_and_sharing():
    layer = ToyDeepLayer(depth=5, output_dim=2)
    original = ToyRegimen(model=ToyModel(vocab=ToyVocab(), encoder=layer, decoder=layer), label="{EXP}", reward=reward)
    regimen = saved_moved_and_rebuilt(copy.deepcopy(original))
    encoder = regimen.model.encoder
    assert encoder is regimen.model.decoder
    assert (encoder.depth, encoder.input_dim, encoder.output_dim, encoder.vocab) == (5, 4, 2, None)
    assert (regimen.label, regimen.batcher, regimen.reward("ab")) == ("{EXP}", None, 2)


def test_text_stays_text_and_a_default_function_stays_the_default():
    extra = {"a.b": ["no", "010", "1e3", "~", "", " x", "{EXP}", "\u2028\x85\0\ufeff", 1e-7, None], "<<": True, 1: 2}
    task = saved_moved_and_rebuilt(ToyTask(extra=extra))
    assert (task.extra, task.activation) == (extra, abs)


def test_positional_arguments_inherited_constructors_and_frozen_dataclasses():
    @register
    class Heir(ToyLayer):
        pass

    @register
    @dataclass(frozen=True)
    class Frozen:
        layer: ToyLayer
        sizes: tuple[int, ...] = ()

    frozen = saved_moved_and_rebuilt(Frozen(Heir(2, 3), (1, 2)))
    assert (type(frozen.layer), frozen.layer.input_dim, frozen.layer.output_dim, frozen.sizes) == (Heir, 2, 3, (1, 2))


def test_what_is_not_registered_cannot_be_saved_as_its_parent():
    class Unregistered(ToyLayer):
        pass

    with pytest.raises(XnmtLikeError, match=r"encoder: Unregistered .* @register"):
        describe(ToyModel(encoder=Unregistered()), Path())


@pytest.mark.parametrize(
    ("text", "expected"),
    [("format: 99\ncomponent: 1", "Upgrade"), ("[]", "damaged"), ("format: 1\ncomponent: !Gone {}", "no tag !Gone")],
)
def test_a_description_that_cannot_be_used(text, expected):
    Path("d.yaml").write_text(text)
    with pytest.raises(XnmtLikeError, match=expected):
        rebuild("d.yaml")
