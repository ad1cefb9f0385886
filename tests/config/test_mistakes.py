import pytest


def test_mistakes_come_together_each_once_and_the_rest_stays_usable(load):
    text = """
        defaults: !ToyExperiment
          model: !ToyModel {vocab: !ToyVocab {fiel: x}}
        a: {}
        b:
          train: !ToyRegimen
            epohcs: 2
            batcher: !ToyBacher {}
            rate: fast
            src_file: missing.txt
    """
    recipe = load(text, "exp_global.dropuot=0", clean=False)
    assert list(map(str, recipe.mistakes)) == [
        "r.yaml:2: !ToyVocab has no option 'fiel'. Did you mean 'file'?",
        "r.yaml:6: !ToyRegimen has no option 'epohcs'. Did you mean 'epochs'?",
        "r.yaml:7: There is no tag !ToyBacher. Did you mean '!ToyBatcher'?",
        "r.yaml:8: 'rate' of !ToyRegimen takes a number (above 0), not 'fast'. Write a value such as 0.1.",
        "--set exp_global.dropuot=0: !ToyGlobal has no option 'dropuot'. Did you mean 'dropout'?",
    ]
    assert [str(file.mistake("Gone.")) for file in recipe.experiments["b"].inputs()] == ["r.yaml:9: Gone."]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train.epochs: 1.5", "takes a whole number or null, not '1.5'"),
        ("train.epochs: true", "takes a whole number or null, not 'true'"),
        ("train.rate: -1", "takes a number (above 0), not '-1'"),
        ("train.label:", "takes text, not null"),
        ("train.label: {EXP}", 'Put a placeholder in quotes: "{EXP}"'),
        ("train.method: summ", "Did you mean 'sum'?"),
        ("train.betas: [1]", "takes a list of 2 items, not a list of 1"),
        ("train.betas: [1, x]", "Item 1 of 'betas' of !ToyRegimen takes a number"),
        ("train.betas.5: 1", "has no item '5': its items are numbered 0 to 1"),
        ("train.batcher: ToyBatcher", "Did you mean '!ToyBatcher'?"),
        ("train.batcher: !ToyVocab {}", "Choose from: !ToyBatcher, !ToyWordBatcher."),
        ("train.batcher: !ToyBatcher 3", "takes a mapping of options"),
        ("train.batcher: !Ref {path: model}", "not the !ToyModel at model"),
        ("train.stopper: !ToyVocab {}", "takes a Stopper or null, not !ToyVocab"),
        ("train.reward: !ToyVocab {}", "takes a function or null, not !ToyVocab"),
        ("train.reward: !toy_reward {text: a}", "has no option 'text'"),
        ("train.rate: !Ref {path: model.encodr}", "Did you mean 'encoder'?"),
        ("train.rate: !Ref {path: name}", "takes a number (above 0), not 'a'"),
        ("train.rate: !Ref {name: x}", "No component has _xnmt_id: x"),
        ("train.rate: !Ref {}", "either a path or a name"),
        ("train.rate: !Ref {path: train.rate}", "circle"),
        ("train.label: !!python/object/apply:os.getcwd []", "There is no tag"),
        ("evaluate: [{extra: !Ref {path: evaluate}}]", "circle"),
        ("evaluate: !ToyTask {}", "takes a list or null, not !ToyTask. Put it in [brackets]"),
        ("evaluate: [{_xnmt_id: x}, {_xnmt_id: x}]", "on both evaluate.0 and evaluate.1"),
        ("evaluate.0.metric: x", "it is empty"),
        ("model.encoder: !ToyStack {layers: []}", "needs the option 'input_dim'"),
        ("model.encoder: !ToyStack {input_dim: 1, layres: []}", "Did you mean 'layers'?"),
        ("model.encoder: !ToyDeepLayer {input_dim: 0}", "takes a whole number (at least 1)"),
        ("exp_global.default_layer_dim: big", "not 'big'"),
        ("train: !ToyLazyRegimen {}", "batch_size must be 1. Use window."),
        ("train: !ToyLazyRegimen {batcher.batch_size: x}", "not 'x'"),
        ("train: !ToyLazyRegimen {batcher.batch_size: 1, method: sum}", "has no option 'method'"),
        ("train: {rate: 1, kwargs: {rate: 2}}", "both here and in 'kwargs'"),
        ("model: {}", "'model' is given twice, on lines 2 and 3"),
        ("name: b", "cannot also be named 'b'"),
        ("extends: b", "no experiment 'b' to extend"),
        ("extends: a", "circle: a extends a"),
        ("extend: b", "Did you mean 'extends'?"),
        ("<<: 3", "'<<' takes a mapping"),
        ("train: *nothing", "No anchor &nothing"),
        ("train: &loop {x: *loop}", "inside its own anchor"),
        ("train.src_file: {DATA}/x", "in quotes"),
        ("train: !ToyRegimen{}", "Put a space"),
        ("\ttrain: {}", "not tabs"),
        ("name:\xa0a\n  train: {}", "no-break space"),
        ("```", "code fence"),
        ("train.label: \x07", "U+0007"),
    ],
)
def test_one_mistake_is_reported_once_at_its_line(mistakes, line, expected):
    (found,) = mistakes(f"a:\n  model: {{}}\n  {line}\n")
    assert found.startswith("r.yaml:3: ")
    assert expected in found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is empty"),
        ("defaults: {}", "no experiment to run"),
        ("a: 3", "must be an experiment"),
        ("a: !ToyExperimnt {}", "Did you mean '!ToyExperiment'?"),
        ("model: !ToyModel {}", "start the file with !ToyExperiment"),
        ("a: !ToyLoaded {}", "put !ToyLoaded under one of its options"),
        ("- {}", "needs a name"),
        ("a: {}\n---\nb: {}", "second YAML document"),
        ("a: {train: {}}", "needs the option 'model', and there is no model to take it from"),
    ],
)
def test_mistakes_in_the_outline(mistakes, text, expected):
    (found,) = mistakes(text)
    assert expected in found


@pytest.mark.parametrize("setting", ["train.rate", "=3", "train.rate=[", "train.rate=x", "trian.rate=1"])
def test_a_bad_setting_is_named_as_typed(mistakes, setting):
    (found,) = mistakes("a: {model: {}}\nb: {model: {}}", setting)
    assert found.startswith(f"--set {setting}: ")


@pytest.mark.parametrize(
    "name", ["../x", "/tmp/x", "a/b", r"a\\b", "..", ".hidden", "", "Summary.md", "first.1", "FIRST", r"a\0", "x" * 300]
)
def test_names_that_are_no_folder_of_their_own(mistakes, name):
    (found,) = mistakes(f'- {{name: first}}\n- {{name: "{name}"}}')
    assert found.startswith("r.yaml:2: The experiment name")
