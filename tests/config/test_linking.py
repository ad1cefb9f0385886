from pathlib import Path

import pytest
from support.toys import ToyLayer, ToyModel, ToyVocab

from xnmt_like.files.errors import InputError


def test_references_share_the_object_and_may_point_forward(build):
    built = build("""
        a:
          model: {encoder: !Ref {name: shared}, decoder: !ToyLayer {_xnmt_id: shared}}
          train: {epochs: !Ref {path: model.encoder.input_dim}, rate: !Ref {path: no.where, default: 3}}
    """)
    assert built.model.encoder is built.model.decoder
    assert built.train.model is built.model
    assert (built.train.epochs, built.train.rate) == (16, 3)


def test_a_path_that_leads_nowhere_is_null_with_a_warning(load):
    recipe = load("a: {model: {vocab: !Ref {path: modle}}}")
    assert recipe.experiments["a"].builder().get("model").vocab is None
    assert "Did you mean 'model'?" in str(recipe.warnings[0])


def test_default_references_and_linked_options(build):
    model = build("a: {exp_global: {default_layer_dim: 8, dropout: 0.1}, model: {vocab: {words: [x]}}}").model
    assert (model.encoder.input_dim, model.decoder.dropout) == (8, 0.1)
    assert model.encoder.vocab is model.vocab
    assert model.decoder.vocab is None


def test_a_dimension_given_once_reaches_overlapping_groups(build):
    model = build("a: {model: {encoder.output_dim: 5, decoder: !ToyStack {layers: [{}, {}]}}}").model
    assert [model.decoder.input_dim, *(layer.input_dim for layer in model.decoder.layers)] == [5, 5, 16]


def test_unequal_shared_dimensions_are_kept_with_a_warning(load):
    recipe = load("a:\n  model.encoder.output_dim: 5\n  model.decoder.input_dim: 6")
    assert recipe.experiments["a"].options.get("model.decoder.input_dim") == 6
    assert str(recipe.warnings[0]).startswith("r.yaml:3: model.decoder.input_dim is 6, but model.encoder.output_dim")


def test_references_into_a_factory_are_followed_when_it_is_built(build):
    built = build(
        "a: {model: !ToyLoaded {width: 9}, train.epochs: !Ref {path: model.encoder.output_dim}, evaluate: [{}]}"
    )
    task = built.evaluate[0]
    assert task.vocab is built.model.vocab
    assert (built.train.epochs, task.width, task.depth) == (9, 9, 1)


@pytest.mark.parametrize("path", ["model.nothing", "model.__class__"])
def test_an_attribute_that_a_factory_lacks_is_a_mistake(build, path):
    with pytest.raises(InputError, match=r"r.yaml:1: .* does not exist"):
        build(f"a: {{model: !ToyLoaded {{}}, evaluate: [{{extra: !Ref {{path: {path}}}}}]}}")


def test_parts_are_built_once_on_demand_and_in_signature_order(load):
    spec = load("a: {evaluate: [{}], model: {decoder: {}, encoder: {}, vocab: {}}}").experiments["a"]
    calls, stand_in = [], ToyLayer()

    def substitute(path, component, options):
        calls.append(path)
        return stand_in if path == "model.decoder" else None

    builder = spec.builder(substitute)
    vocab = builder.get("evaluate.0.vocab")
    assert calls == builder.paths_of(ToyVocab) == ["model.vocab"]
    model = builder.get().model
    assert calls == ["model.vocab", "exp_global", "model.encoder", "model.decoder", "model", "evaluate.0", ""]
    assert (model.vocab, model.decoder) == (vocab, stand_in)
    assert spec.builder().get("model.vocab") is not vocab
    with pytest.raises(KeyError):
        builder.get("model.nothing")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("model.encoder.output_dim: 13", "r.yaml:3: !ToyLayer: output_dim is unlucky."),
        ("exp_global.default_layer_dim: 13", "r.yaml:3: !ToyLayer: output_dim is unlucky."),
        ("model.encoder.input_dim: 13", "r.yaml:2: !ToyLayer: No good."),
        ("model.vocab.file: v.txt", "v.txt:1: is no vocabulary."),
    ],
)
def test_what_a_constructor_refuses_gets_its_line(build, line, expected):
    Path("v.txt").write_text("bad")
    with pytest.raises(InputError) as caught:
        build(f"a:\n  model: {{encoder: !ToyLayer {{}}}}\n  {line}")
    assert str(caught.value) == expected


def test_the_view_of_options(load):
    options = load("a: {model: {}, train: {epochs: 2, src_file: [x]}, evaluate: [{}]}").experiments["a"].options
    assert options.get("train.model.encoder.input_dim") == 16
    assert (options.get("train.src_file"), options.get("train.nothing", default=7)) == (["x"], 7)
    assert (options.component("train.model"), options.component("train.epochs")) == (ToyModel, None)
    assert [options.given(f"train.{name}") for name in ("epochs", "rate", "batcher.batch_size")] == [True, False, False]
    assert (options.at("train.model").path, options.at("nothing").get("name", 1)) == ("model", 1)
    task = options.get("evaluate")[0]
    assert (task.path, task.tag(), task.experiment.get("name")) == ("evaluate.0", "ToyTask", "a")
