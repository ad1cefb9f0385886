"""The curves of one experiment, and the plot that compares several."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xnmt_like.files.atomic import write_file
from xnmt_like.runner.folder import ExperimentFolder
from xnmt_like.training.metrics_log import read_metrics

Curve = list[tuple[int, float]]
"""Updates and values."""

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "font.size": 9,
}
_DASHES = ("-", "--", "-.", ":")  # runs that make the same updates draw the same line
_MOST_PANELS = 36


def draw_curves(folder: ExperimentFolder) -> None:
    training, dev = _read_curves(folder.metrics)
    leading = {name: training[name] for name in ("reward", "loss") if name in training}
    curves = list((leading | dev | training).items())[:_MOST_PANELS]
    with _panels(folder.path / "curves.png", len(curves), folder.name) as panels:
        for panel, (name, curve) in zip(panels, curves, strict=True):
            _draw_curve(panel, name, curve, is_dev=name in dev, color="C0")


def draw_comparison(file: Path, logs: Mapping[str, Path], bars: Mapping[str, Mapping[str, float]]) -> None:
    """`logs` has each run's metrics.jsonl, and `bars` each figure's value for each run."""
    lines: dict[tuple[str, bool], dict[str, Curve]] = {}
    for label, log in logs.items():
        training, dev = _read_curves(log)
        for name in [name for name in ("reward", "loss") if name in training][:1]:
            lines.setdefault((f"training {name}", False), {})[label] = training[name]
        for name in list(dev)[:1]:
            lines.setdefault((name, True), {})[label] = dev[name]
    order = {label: index for index, label in enumerate(logs)}
    with _panels(file, len(lines) + len(bars)) as panels:
        for panel, ((title, is_dev), curves) in zip(panels, lines.items(), strict=False):
            drawn = [
                _draw_curve(panel, title, curve, is_dev, color=f"C{order[label]}", linestyle=_DASHES[order[label] % 4])
                for label, curve in curves.items()
            ]
            panel.legend(drawn, list(curves), frameon=False)
        for panel, (title, values) in zip(panels[len(lines) :], bars.items(), strict=True):
            _draw_bars(panel, title, values, [f"C{order[label]}" for label in values])


def _read_curves(log: Path) -> tuple[dict[str, Curve], dict[str, Curve]]:
    """The training curves and the dev curves, by name."""
    training: dict[str, Curve] = {}
    dev: dict[str, Curve] = {}
    for record in read_metrics(log):
        scores = {f"{score['task']} {score['metric']}": score["value"] for score in record.get("scores", ())}
        for name, value in (scores or record).items():
            if name not in ("update", "epoch") and isinstance(value, int | float):
                (dev if scores else training).setdefault(name, []).append((record["update"], value))
    return training, dev


def _draw_curve(panel: Any, title: str, curve: Curve, is_dev: bool, **style: Any) -> Any:
    updates, values = np.array(curve, dtype=float).T
    span = len(values) // 50
    if span > 1 and not is_dev and title != "lr":
        panel.plot(updates, values, color=style["color"], alpha=0.15, linewidth=0.7)
        updates, values = (np.convolve(series, np.ones(span) / span, mode="valid") for series in (updates, values))
    panel.set(title=title, xlabel="update")
    panel.locator_params(axis="x", integer=True, nbins=6)
    panel.grid(alpha=0.25)
    return panel.plot(updates, values, marker="o" if is_dev or len(values) == 1 else None, markersize=4, **style)[0]


def _draw_bars(panel: Any, title: str, values: Mapping[str, float], colors: list[str]) -> None:
    drawn = panel.barh(range(len(values)), list(values.values()), color=colors, height=0.6)
    panel.bar_label(
        drawn, [f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}" for value in values.values()], padding=3
    )
    panel.set(title=title, yticks=range(len(values)), yticklabels=list(values))
    panel.invert_yaxis()
    panel.margins(x=0.18)


@contextmanager
def _panels(file: Path, count: int, title: str | None = None) -> Iterator[list[Any]]:
    """Yields a grid of axes, and saves the figure afterwards."""
    import matplotlib  # slow to import, and `check` draws nothing
    from matplotlib.figure import Figure

    columns = max(1, count) if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    rows = max(1, math.ceil(count / columns))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(4.4 * columns, 3.1 * rows), layout="constrained")
        if title or not count:
            figure.suptitle((title or "") + ("" if count else "\nNothing was trained."))
        yield [figure.add_subplot(rows, columns, number) for number in range(1, count + 1)]
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=100)
    write_file(file, image.getvalue())
