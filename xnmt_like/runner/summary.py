"""Setting runs side by side: their scores and speeds, and the options in which they differ."""

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xnmt_like.files.atomic import write_file
from xnmt_like.files.errors import InputError
from xnmt_like.files.markdown import escape_markdown
from xnmt_like.runner.fingerprint import show_value
from xnmt_like.runner.folder import ExperimentFolder, Result
from xnmt_like.runner.plots import draw_comparison

Run = tuple[str, ExperimentFolder, Result]
"""A label, a folder and its result."""

_FIGURES = {
    "parameters": ("parameters", ",d"),
    "updates": ("updates", ",d"),
    "train_seconds": ("train s", ",.1f"),
    "examples_per_second": ("examples/s", ",.0f"),
    "tokens_per_second": ("tokens/s", ",.0f"),
    "predictions_per_second": ("predictions/s", ",.0f"),
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # the first so many; the others hold numbers

    def as_markdown(self) -> str:
        rule = ["---" if index < self.text_columns else "--:" for index in range(len(self.header))]
        lines = [map(escape_markdown, self.header), rule, *(map(escape_markdown, row) for row in self.rows)]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def labelled_scores(result: Result) -> dict[str, float | None]:
    scores, seen = {}, Counter[str]()
    for score in result["scores"]:
        label = f"{score['task']} {score['metric']}"
        seen[label] += 1
        scores[label if seen[label] == 1 else f"{label} ({seen[label]})"] = score["value"]
    return scores


def results_table(results: Mapping[str, Result]) -> Table:
    scores = {name: labelled_scores(result) for name, result in results.items()}
    labels = list(dict.fromkeys(label for own in scores.values() for label in own))
    figures = [key for key in _FIGURES if any(result.get(key) for result in results.values())]
    if all(result.get("tokens_per_second") == result.get("examples_per_second") for result in results.values()):
        figures = [key for key in figures if key != "tokens_per_second"]
    status = ["status"] if any(result["status"] != "finished" for result in results.values()) else []
    draws = {name: result.get("random_search_report", {}) for name, result in results.items()}
    drawn = list(dict.fromkeys(option for own in draws.values() for option in own))
    rows = [
        [
            name,
            *(result[key] for key in status),
            *(show_value(draws[name].get(option, "-")) for option in drawn),
            *(_show_score(scores[name].get(label)) for label in labels),
            *(format(result[key], _FIGURES[key][1]) if result.get(key) else "-" for key in figures),
        ]
        for name, result in results.items()
    ]
    texts = ["experiment", *status, *drawn]
    return Table([*texts, *labels, *(_FIGURES[key][0] for key in figures)], rows, len(texts))


def seed_groups(results: Mapping[str, Result]) -> dict[str, list[str]]:
    """The finished runs of sweeps that differ only in their seed, by the name that they share."""
    groups: dict[str, list[str]] = {}
    for label, result in results.items():
        # A label that is not the run's name is that of an earlier run, or has its folder in front.
        folder = re.fullmatch(rf"(.*/)?{re.escape(result.get('name', ''))}", label)
        if "seed_group" in result and result["status"] == "finished" and folder:
            draws = result.get("random_search_report", {})
            drawn = "".join(f" {option}={show_value(value)}" for option, value in draws.items())
            groups.setdefault(f"{folder[1] or ''}{result['seed_group']}{drawn}", []).append(label)
    return groups


def seeds_table(results: Mapping[str, Result]) -> Table:
    """A row for each of the `seed_groups`, with the mean and the sample standard deviation of each score."""
    groups = {name: [labelled_scores(results[run]) for run in runs] for name, runs in seed_groups(results).items()}
    labels = list(dict.fromkeys(label for runs in groups.values() for scores in runs for label in scores))
    rows = [
        [name, str(len(runs)), *(_show_spread([scores.get(label) for scores in runs]) for label in labels)]
        for name, runs in groups.items()
    ]
    return Table(["mean ± standard deviation", "seeds", *labels], rows, 1)


def _show_spread(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):  # a mean of the others would hide the seed that has no score
        return "-"
    mean = _show_score(statistics.mean(known))
    return mean if len(known) == 1 else f"{mean} ± {statistics.stdev(known):.{len(mean.partition('.')[2])}f}"


def _show_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if abs(value) >= 10 else f"{value:.3f}"


def differences_table(runs: Sequence[Run]) -> Table:
    """A row for each option that two runs both have, with different values."""
    options: dict[str, dict[str, Any]] = {}
    for label, folder, _ in runs:
        with suppress(InputError):
            if (record := folder.read_record()) is not None:
                options[label] = record["options"]
    rows = []
    for option in dict.fromkeys(option for own in options.values() for option in own if option != "name"):
        values = [show_value(own[option]) if option in own else None for own in options.values()]
        if len(set(values) - {None}) > 1:
            rows.append([option, *(value or "-" for value in values)])
    return Table(["option", *options], rows, 1 + len(options))


def write_summary(out: Path, runs: Sequence[Run]) -> None:
    results = {label: result for label, _, result in runs}
    tables = [results_table(results), seeds_table(results), differences_table(runs)]
    text = "\n".join(table.as_markdown() for table in tables if table.rows)
    write_file(out / "summary.md", f"# Results\n\n{text}\n![Curves, scores and speed](summary.png)\n")
    draw_summary(out / "summary.png", runs)


def draw_summary(file: Path, runs: Sequence[Run]) -> None:
    finished = [(label, folder, result) for label, folder, result in runs if result["status"] == "finished"]
    groups = seed_groups({label: result for label, _, result in finished})
    group_of = {label: group for group, labels in groups.items() for label in labels}
    logs: dict[str, list[Path]] = {}
    scores: dict[str, dict[str, list[float]]] = {}
    speeds: dict[str, list[float]] = {}
    for label, folder, result in finished:
        shown = group_of.get(label, label)
        logs.setdefault(shown, []).append(folder.metrics)
        for title, value in labelled_scores(result).items():
            if value is not None:
                scores.setdefault(title, {}).setdefault(shown, []).append(value)
        if speed := result.get("examples_per_second"):
            speeds.setdefault(shown, []).append(speed)
    draw_comparison(file, logs, scores | ({"training examples per second": speeds} if speeds else {}))


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """The runs in these folders, each an experiment's own or an output folder."""
    folders = []
    for path in paths:
        found = [path] if (path / "run.json").is_file() else sorted(file.parent for file in path.glob("*/run.json"))
        if not found:
            raise InputError("holds no run. Name an output folder, or the folder of one experiment in it.", path)
        folders += found
    folders = list({folder.resolve(): folder for folder in folders}.values())
    names_differ = len({folder.resolve().name for folder in folders}) == len(folders)
    unfinished = {"status": "unfinished", "scores": []}
    return [
        (path.resolve().name if names_differ else str(path), folder, folder.read_result() or unfinished)
        for path, folder in zip(folders, map(ExperimentFolder, folders), strict=True)
    ]
