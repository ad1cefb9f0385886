"""A recipe together with its output folder: which experiments run, and which of them need which."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xnmt_like.config import ExperimentSpec, load_recipe
from xnmt_like.data.corpora import data_folder
from xnmt_like.files.errors import InputError, suggest
from xnmt_like.runner.components import register_builtins
from xnmt_like.runner.experiment import Experiment
from xnmt_like.runner.fingerprint import take_fingerprint
from xnmt_like.runner.folder import ExperimentFolder
from xnmt_like.runner.planning import Plan, make_plan


class Workspace:
    def __init__(
        self,
        recipe: str | os.PathLike[str],
        names: Sequence[str] = (),
        *,
        out: str | os.PathLike[str] | None = None,
        settings: Sequence[str] = (),
    ) -> None:
        register_builtins()
        self.file = Path(recipe)
        self.out = Path("runs", self.file.stem) if out is None else Path(out)
        placeholders = {"OUT": str(self.out), "DATA": str(data_folder())}
        self.recipe = load_recipe(recipe, root=Experiment, settings=settings, placeholders=placeholders)
        known = self.recipe.experiments
        self.mistakes = list(self.recipe.mistakes) + [
            InputError(f"has no experiment {name!r}. {suggest(name, known)}", recipe)
            for name in names
            if name not in known
        ]
        self.selected = [spec for name, spec in known.items() if not names or name in names]

    def folder(self, spec: ExperimentSpec) -> ExperimentFolder:
        return ExperimentFolder(self.out / spec.name)

    def fingerprint(self, spec: ExperimentSpec) -> dict[str, Any]:
        return take_fingerprint(spec, self.recipe.plugin_files)

    def plan(self, spec: ExperimentSpec, overwrite: bool = False) -> Plan:
        return make_plan(spec, self.fingerprint(spec), self.folder(spec), overwrite)

    def producer(self, path: str, consumer: ExperimentSpec) -> ExperimentSpec | None:
        """The experiment before `consumer` that writes this file."""
        found = None
        for spec in self.recipe.experiments.values():
            if spec is consumer:
                break
            outputs = [self.folder(spec).path, self._xnmt_model_path(spec), *(use.value for use in spec.outputs())]
            if any(is_within(path, output) for output in outputs):
                found = spec
        return found

    def producers(self, consumer: ExperimentSpec) -> list[ExperimentSpec]:
        found = (self.producer(use.value, consumer) for use in consumer.inputs())
        return list({spec.name: spec for spec in found if spec is not None}.values())

    def model_copies(self, spec: ExperimentSpec) -> list[Path]:
        """Where else the final model goes: `model_file`, or xnmt's default path if the recipe loads from there."""
        if (model_file := spec.options.get("exp_global.model_file")) is not None:
            return [Path(model_file)]
        default = self._xnmt_model_path(spec)
        inputs = (use.value for other in self.recipe.experiments.values() for use in other.inputs())
        return [default] if any(is_within(value, default) for value in inputs) else []

    def _xnmt_model_path(self, spec: ExperimentSpec) -> Path:
        return self.file.parent / "models" / f"{spec.name}.mod"


def is_within(path: str | Path, place: str | Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(place))
