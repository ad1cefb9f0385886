"""Finding mistakes before anything trains: in the recipe, in its files, and in how the parts fit together."""

import copy
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xnmt_like.config import ExperimentSpec
from xnmt_like.data import corpora
from xnmt_like.files.errors import InputError, RecipeError, XnmtLikeError, suggest
from xnmt_like.models.base import Model
from xnmt_like.models.store import LoadSerialized, require_room_for_model
from xnmt_like.runner.backends import check_backend
from xnmt_like.runner.building import build_experiment, located
from xnmt_like.runner.experiment import Experiment
from xnmt_like.runner.failures import describe_crash
from xnmt_like.runner.hardware import choose_device
from xnmt_like.runner.planning import Action
from xnmt_like.runner.workspace import Workspace

logger = logging.getLogger(__name__)


def check_recipe(workspace: Workspace) -> None:
    """Raises the mistakes that show without building anything."""
    for warning in workspace.recipe.warnings:
        logger.warning("%s", warning)
    missing = [mistake for spec in workspace.selected for mistake in _missing_inputs(workspace, spec)]
    if mistakes := workspace.mistakes + missing:
        raise RecipeError(sorted(mistakes, key=lambda mistake: (mistake.file or "", mistake.line or 0)))


def _missing_inputs(workspace: Workspace, spec: ExperimentSpec) -> Iterator[InputError]:
    for use in spec.inputs():
        producer = workspace.producer(use.value, spec)
        if producer is None:
            if not (os.path.exists(use.value) or use.or_name or corpora.is_public(use.value)):
                yield use.mistake(f"There is no file {use.value}. {_suggest_path(Path(use.value))}")
        elif producer not in workspace.selected and not _is_left_by(workspace, producer, use.value):
            yield use.mistake(f"{use.value} comes from {producer.name!r}, which has not finished. Name it too.")


def _is_left_by(workspace: Workspace, producer: ExperimentSpec, path: str) -> bool:
    # model/ appears at the first dev evaluation, long before it is the final model.
    folder = workspace.folder(producer)
    return os.path.exists(path) and (folder.is_finished or folder.read_record() is None)


def _suggest_path(path: Path) -> str:
    """Looks for the first part of the path that is missing."""
    missing = next(part for part in (*reversed(path.parents), path) if not os.path.exists(part))
    try:
        near = suggest(missing.name, os.listdir(missing.parent), most=0)
    except OSError:
        near = ""
    if near.startswith("Did you mean"):
        return near
    return (
        "Check its name." if path.is_absolute() else "Paths start at the working directory; {EXP_DIR} is the recipe's."
    )


def absent_corpora(spec: ExperimentSpec) -> list[str]:
    return [use.value for use in spec.inputs() if corpora.is_public(use.value) and not os.path.exists(use.value)]


def experiments_to_run(workspace: Workspace, overwrite: bool) -> list[ExperimentSpec]:
    """The selected ones that are not finished, or whose inputs may yet change. Raises what would stop the run."""
    to_run: list[ExperimentSpec] = []
    mistakes = []
    for spec in workspace.selected:
        try:
            waits = any(producer in to_run for producer in workspace.producers(spec))
            if waits or workspace.plan(spec, overwrite).action is not Action.SKIP:
                to_run.append(spec)
        except InputError as mistake:
            mistakes.append(mistake)
    if mistakes:
        raise RecipeError(mistakes)
    return to_run


class _NotYetWrittenError(Exception):
    """The experiment cannot be tried until an earlier one has run, or a corpus has been downloaded."""


class Trial:
    """Builds experiments and reads their input files, without training.

    A model that an earlier experiment has yet to train is stood in for by that experiment's untrained model.
    """

    def __init__(self, workspace: Workspace, specs: list[ExperimentSpec]) -> None:
        self._workspace, self._specs = workspace, specs
        self._stand_ins: dict[str, Model] = {}

    def run(self, *, crashes_are_mistakes: bool) -> None:
        mistakes = []
        for spec in self._specs:
            try:
                self._try(spec)
            except _NotYetWrittenError as pending:
                logger.debug("%s was not tried: it needs %s.", spec.name, pending)
            except RecipeError as error:
                mistakes += error.mistakes
            except XnmtLikeError as error:
                has_place = isinstance(error, InputError) and error.file is not None
                mistakes.append(error if isinstance(error, InputError) and has_place else spec.mistake("", str(error)))
            except Exception as error:
                # In a run, a fault in the user's code fails that experiment alone, when its turn comes.
                if crashes_are_mistakes:
                    mistakes.append(spec.mistake("", f"{spec.name!r} cannot be built: {describe_crash(error)}"))
        if mistakes:
            raise RecipeError(mistakes)

    def _try(self, spec: ExperimentSpec) -> None:
        for use in spec.inputs():
            pending = self._workspace.producer(use.value, spec) in self._specs or use.value in absent_corpora(spec)
            if pending and spec.options.tag(use.option.rpartition(".")[0]) != "LoadSerialized":
                raise _NotYetWrittenError(use.value)
        experiment = build_experiment(spec, lambda _, component, options: self._stand_in(spec, component, options))
        if any(spec in self._workspace.producers(later) for later in self._specs):
            self._stand_ins[spec.name] = experiment.model
        self._check_parts(spec, experiment)

    def _stand_in(self, spec: ExperimentSpec, component: Any, options: dict[str, Any]) -> Model | None:
        producer = self._workspace.producer(options["filename"], spec) if component is LoadSerialized else None
        if producer is None or producer not in self._specs:
            return None
        places = [self._workspace.folder(producer).model, *self._workspace.model_copies(producer)]
        if os.path.abspath(options["filename"]) not in map(os.path.abspath, places):
            raise InputError(f"{producer.name!r} saves no model as {options['filename']}. Did you mean {places[0]}?")
        if producer.name not in self._stand_ins:
            raise _NotYetWrittenError(options["filename"])
        return copy.deepcopy(self._stand_ins[producer.name])

    def _check_parts(self, spec: ExperimentSpec, experiment: Experiment) -> None:
        with located(spec):
            choose_device(experiment.exp_global.device)
            check_backend(experiment)
        for copy_path in self._workspace.model_copies(spec):
            require_room_for_model(copy_path)
        if experiment.train is not None:
            with located(spec, "train"):
                experiment.train.check_inputs()
        for index, task in enumerate(experiment.evaluate):
            with located(spec, f"evaluate.{index}"):
                task.check_inputs()
