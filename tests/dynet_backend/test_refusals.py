"""What DyNet cannot honour is a mistake, found before training, that says what to do."""

import sys

import pytest
from support.experiments import write_recipe

import xnmt_like
from xnmt_like.runner.backends import check_backend
from xnmt_like.runner.building import build_experiment
from xnmt_like.runner.workspace import Workspace

pytest.importorskip("dynet_config")

PLUGIN = """
from xnmt_like import DefaultTranslator, MLELoss, MlpAttender, SimpleTrainingRegimen, register

@register
class OwnUpdate(SimpleTrainingRegimen):
    def update(self):
        super().update()

@register
class OwnBatchLoss(SimpleTrainingRegimen):
    def compute_loss(self, examples):
        return 2 * super().compute_loss(examples)

@register
class OwnLog(SimpleTrainingRegimen):
    def after_update(self, record):
        record["seen"] = 1

@register
class OwnTranslator(DefaultTranslator):
    def forward(self, example):
        return 2 * super().forward(example)

@register
class OwnAttender(MlpAttender):
    def forward(self, encodings, state):
        return super().forward(encodings, -state)

@register
class OwnLossCalculator(MLELoss):
    def example_loss(self, model, example):
        return 2 * model(example)
"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("refusals"), "one: {exp_global: {backend: dynet}}", PLUGIN)


def build(recipe, *settings):
    return build_experiment(Workspace(recipe, [], settings=settings).selected[0])


@pytest.mark.parametrize(
    ("setting", "option", "words"),
    [
        ("train=!OwnUpdate {}", "train", "OwnUpdate's own `update`"),
        ("train=!OwnBatchLoss {}", "train", "OwnBatchLoss's own `compute_loss`"),
        ("model=!OwnTranslator {}", "model", "Use !DefaultTranslator"),
        ("model.attender=!OwnAttender {}", "model.attender", "Use !MlpAttender"),
        ("train.loss_calculator=!OwnLossCalculator {}", "train.loss_calculator", "Use !MLELoss"),
        ("train.trainer.skip_noisy=true", "train.trainer.skip_noisy", "Set skip_noisy: false"),
        ("train.trainer.weight_decay=0.1", "train.trainer.weight_decay", "Set weight_decay: 0"),
        ("train={lr_decay: 0.5, trainer: {momentum: 0.9}}", "train.trainer.momentum", "constant learning rate"),
        ("train.freeze=[encoder.*]", "train.freeze", "Remove freeze"),
        ("train.param_groups=[{match: encoder.*, lr: 1}]", "train.param_groups", "Remove param_groups"),
        ("train.trainer=!Ftrl {}", "train.trainer", "cannot run Ftrl"),
        ("train.trainer=!TorchTrainer {optimizer: SGD}", "train.trainer", "cannot run TorchTrainer"),
        ("train.trainer.clip_gradient=1", "train.trainer.clip_gradient", "has no clip_gradient"),
        ("train.trainer.gradient_scale=2", "train.trainer.gradient_scale", "has no gradient_scale"),
        ("train.trainer.multi_precision=true", "train.trainer.multi_precision", "has no multi_precision"),
        ("model.src_embedder.sparse=true", "model", "the same `sparse`"),
        ("exp_global.precision=bf16", "exp_global.precision", "Set precision: fp32"),
        ("exp_global.device=cuda", "exp_global.device", "Set device: cpu"),
    ],
)
def test_a_refusal_names_the_option_and_the_way_out(recipe, setting, option, words):
    with pytest.raises(xnmt_like.OptionError, match=r"or set exp_global\.backend: torch") as refused:
        check_backend(build(recipe, setting))
    assert refused.value.option == option
    assert words in str(refused.value)
    check_backend(build(recipe, setting, "exp_global.backend=torch"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it.model.attender.bias.requires_grad_(False), "frozen"),
        (lambda it: it.model.encoder.register_forward_hook(print), "hook .* of model.encoder"),
        (lambda it: setattr(it.train, "trainer", xnmt_like.Trainer()), "cannot run Trainer as train.trainer"),
        (lambda it: setattr(it, "train", xnmt_like.TrainingRegimen(model=it.model)), "cannot run TrainingRegimen"),
    ],
)
def test_changes_made_from_python_are_refused_too(recipe, change, words):
    experiment = build(recipe)
    change(experiment)
    with pytest.raises(xnmt_like.OptionError, match=words):
        check_backend(experiment)


def test_a_regimen_that_only_adds_to_the_log_is_accepted(recipe):
    assert xnmt_like.check(recipe, settings=["train=!OwnLog {}"]) == ["one"]


def test_several_processes_are_refused(recipe, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(xnmt_like.RecipeError, match="cannot train in 2 processes"):
        xnmt_like.check(recipe)


def test_without_the_extra_check_says_to_install_it(recipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "dynet", None)
    with pytest.raises(xnmt_like.RecipeError, match=r"recipe.yaml:\d+: .*Install the extra 'dynet'"):
        xnmt_like.check(recipe)
