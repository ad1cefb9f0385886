import pytest
from support.toys import ToyBatcher, ToyDeepLayer, ToyLazyRegimen, ToyRegimen, ToyWordBatcher

BASE = """
defaults: !ToyExperiment
  model: !ToyModel {}
  train: !ToyRegimen
    rate: 0.5
    epochs: 3
    method: avg
    batcher: !ToyBatcher {batch_size: 4, shuffle: false}
  evaluate:
    - !ToyTask {metric: bleu, hyp_file: a}
    - !ToyTask {metric: wer}
"""


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("z: !ToyExperiment {}\na: {}\nm:\n", ["z", "a", "m"]),
        ("- !ToyExperiment {name: z}\n- {name: default}\n- {name: a}", ["z", "a"]),
        ("!ToyExperiment\n  name: only", ["only"]),
        ("!ToyExperiment {}", ["r"]),
        ("no: {}\n010: {}\n12e3: {}\nnull: {}\nlr0.1: {}", ["no", "010", "12e3", "null", "lr0.1"]),
    ],
)
def test_top_level_forms_keep_names_and_order(load, text, names):
    experiments = load(text).experiments
    assert list(experiments) == names
    assert [spec.builder().get().name for spec in experiments.values()] == names


def test_precedence_is_set_then_own_then_extended_then_defaults_then_the_component(load):
    text = BASE + "a: {extends: b, train: {epochs: 5, label: own}}\nb: {train: {epochs: 4, rate: 0.25}}"
    train = load(text, "train.label=set").experiments["a"].builder().get("train")
    assert (train.label, train.epochs, train.rate, train.method, train.betas) == ("set", 5, 0.25, "avg", (0.9, 0.99))


def test_another_tag_keeps_the_options_that_it_also_takes(build):
    batcher = build(BASE + "a: {train: {batcher: !ToyWordBatcher {}}}").train.batcher
    assert (type(batcher), batcher.words, batcher.shuffle) == (ToyWordBatcher, 100, False)
    train = build(BASE + "a: {train: !ToyLazyRegimen {batcher: {batch_size: 1}}}").train
    assert (type(train), train.epochs, train.batcher.shuffle) == (ToyLazyRegimen, 3, False)


def test_another_tag_does_not_hide_an_inherited_misspelling(mistakes):
    text = BASE.replace("shuffle", "shufle") + "a: {train: {batcher: !ToyWordBatcher {}}}"
    assert mistakes(text) == ["r.yaml:7: !ToyWordBatcher has no option 'shufle'. Did you mean 'shuffle'?"]


def test_a_mapping_with_no_tag_merges_into_the_default_component(build):
    train = build("a: {model: {}, train: {batcher: {shuffle: no}}}").train
    assert (type(train), type(train.batcher)) == (ToyRegimen, ToyBatcher)
    assert (train.batcher.batch_size, train.batcher.shuffle) == (32, False)


def test_lists_replace_null_is_a_value_and_default_forgets(build):
    built = build(BASE + "a: {evaluate: [!ToyTask {}], train: {epochs: null, rate: !Default, batcher: !Default}}")
    assert [task.hyp_file for task in built.evaluate] == [None]
    assert (built.train.epochs, built.train.rate, built.train.batcher.batch_size) == (None, 1, 32)


def test_dotted_keys_reach_into_lists_and_defaults_without_touching_other_experiments(load):
    text = BASE + "a:\n  evaluate.0.metric: chrf\n  train: {betas.1: 0.5}\n  model.encoder.input_dim: 3\nb: {}"
    a, b = (spec.builder().get() for spec in load(text).experiments.values())
    assert [(task.metric, task.hyp_file) for task in a.evaluate] == [("chrf", "a"), ("wer", None)]
    assert (a.train.betas, a.model.encoder.input_dim) == ((0.9, 0.5), 3)
    assert (b.evaluate[0].metric, b.train.betas) == ("bleu", (0.9, 0.99))


def test_keys_of_a_plain_mapping_stay_as_they_are(build):
    extra = build("a: {evaluate: [{extra: {layer.0: 1, kwargs: 2, 3: x}}]}").evaluate[0].extra
    assert extra == {"layer.0": 1, "kwargs": 2, 3: "x"}


def test_settings_may_carry_tags_lists_and_placeholders(build):
    settings = [
        "model.encoder=!ToyDeepLayer",
        "train.src_file={DATA}/a=b",
        "train.betas=[0, 1]",
        "train.epochs=!Default",
    ]
    built = build(BASE + "a: {}", *settings, "evaluate.2=!ToyTask {metric: cer}")
    assert type(built.model.encoder) is ToyDeepLayer
    assert (built.train.src_file, built.train.betas, built.train.epochs) == ("data/a=b", (0, 1), 1)
    assert [task.metric for task in built.evaluate] == ["bleu", "wer", "cer"]


def test_anchors_merge_keys_and_kwargs(build):
    built = build("""
        defaults:
          model: &model !ToyModel {encoder: &layer !ToyLayer {input_dim: 2}, decoder: *layer}
          train: !ToyRegimen &first {epochs: 7, rate: 2}
          other: &second {epochs: 8, label: second}
        a: !ToyExperiment
          model: *model
          _note: tolerated
          train: !ToyRegimen
            kwargs: {<<: [*first, *second], rate: 3}
    """)
    assert (built.train.epochs, built.train.rate, built.train.label) == (7, 3, "second")
    assert built.model.encoder is not built.model.decoder
    assert built.model.decoder.input_dim == 2


def test_defaults_is_inherited_unless_it_only_holds_anchors(build):
    assert build("defaults: {model: &m !ToyModel {}}\na: {}").model is None
    assert build("defaults: {model: !ToyModel {}}\na: {}").model is not None


def test_a_reference_replaces_and_is_replaced(build):
    text = "a: {model: {encoder: {_xnmt_id: e}, decoder: !Ref {name: e}}}\nb: {extends: a, model.decoder: %s}"
    model = build(text % "!Ref {path: model.encoder}").model
    assert model.decoder is model.encoder
    assert type(build(text % "!ToyDeepLayer {}").model.decoder) is ToyDeepLayer
