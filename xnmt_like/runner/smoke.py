"""Keeping a smoke test away from real results."""

import os
from pathlib import Path
from typing import Any

from xnmt_like.config import ExperimentSpec
from xnmt_like.runner.building import Substitute
from xnmt_like.runner.workspace import Workspace


class Scratch:
    """Moves all that the selected experiments write into one folder, and has later ones read it from there."""

    def __init__(self, workspace: Workspace, root: Path) -> None:
        self._workspace, self._root = workspace, root

    def place(self, path: str | Path) -> Path:
        absolute = Path(os.path.abspath(path))
        return self._root / absolute.relative_to(absolute.anchor)

    def substitute(self, spec: ExperimentSpec) -> Substitute:
        workspace = self._workspace
        produced = [use for use in spec.inputs() if workspace.producer(use.value, spec) in workspace.selected]
        moved = {use.option: str(self.place(use.value)) for use in [*spec.outputs(), *produced]}

        def build_with_moved_paths(path: str, component: Any, options: dict[str, Any]) -> Any:
            own = {name: moved[f"{path}.{name}"] for name in options if f"{path}.{name}" in moved}
            return component(**(options | own)) if own else None

        return build_with_moved_paths
