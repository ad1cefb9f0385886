"""Runs the peers and us in turns, and writes results.md and speed.png. Start it with `make bench`, on a quiet machine.

Naming suites measures only those again; the others keep their last figures.
"""

import argparse
import json
import os
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from measuring import ROOT, Comparison, Setting, peak_flops, run_program, seconds_of

from xnmt_like.cli.process import tune_process


def start_up(setting: Setting) -> Comparison:
    commands = {"`--help`": ["--help"], "`check` of the quick start": ["check", ROOT / "recipes/quickstart.yaml"]}
    contenders = {name: partial(seconds_of, partial(run_program, *words)) for name, words in commands.items()}
    return Comparison("Starting", "seconds", contenders)


def main() -> None:
    untouched = dict(os.environ)
    tune_process()  # as run.py does; it must come before torch is imported
    import distilling
    import report
    import structured
    import translation

    found = (
        *(translation.lstm, translation.transformer, translation.search, structured.trees, distilling.distiller),
        *(translation.batching, structured.plain_translator, structured.tagger, translation.busy, start_up),
    )
    suites = {suite.__name__: suite for suite in found}
    parser = argparse.ArgumentParser(prog="benchmarks/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(suites)}; by default all")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=6, help="how long both translators train for `search`")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "bench")
    parser.add_argument("--peers", type=Path, default=ROOT / ".peers", help="the folder of the peers' environments")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"there is no suite {min(unknown)!r}. Choose from: {', '.join(suites)}.")

    setting = Setting(arguments.out.resolve(), arguments.peers.resolve(), untouched, arguments.epochs)
    setting.out.mkdir(parents=True, exist_ok=True)
    stored_at = setting.out / "results.json"
    stored = json.loads(stored_at.read_text()) if stored_at.exists() else {"peak": 0, "suites": {}}
    for name in arguments.suites or suites:
        comparison = suites[name](setting)
        for turn in range(arguments.turns):
            print(f"{name}: turn {turn + 1} of {arguments.turns}", file=sys.stderr)
            comparison.take_turn()
        stored["suites"][name] = asdict(replace(comparison, contenders={}))
        stored["peak"] = max(stored["peak"], peak_flops())
        stored_at.write_text(json.dumps(stored, indent=1))

    comparisons = [Comparison(**stored["suites"][name]) for name in suites if name in stored["suites"]]
    (setting.out / "results.md").write_text(text := report.table(comparisons, stored["peak"]))
    report.draw(comparisons, setting.out / "speed.png")
    print(text)


if __name__ == "__main__":
    main()
