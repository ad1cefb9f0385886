"""What the batcher did, and whether it helped."""

from collections import Counter
from typing import Any

# With fewer calls to a group than this, recording costs more than batching saves.
_USEFUL_GROUP_SIZE = 3.0
_SHOWN_IN_LOG = 5
_SHOWN_IN_RESULT = 20


class BatchReport:
    """Counts and times, added up over every `batch_map` that is given this report."""

    def __init__(self) -> None:
        self.examples = 0
        self.calls_recorded = 0
        self.calls_run = 0  # fewer than were recorded when results go unused
        self.groups_run = 0
        self.seconds = {"recording": 0.0, "scheduling": 0.0, "arithmetic": 0.0}
        self.alone: Counter[tuple[str, str, str]] = Counter()  # (call, source line, reason)

    @property
    def helped(self) -> bool:
        return self.calls_run >= _USEFUL_GROUP_SIZE * max(self.groups_run, 1)

    def as_dict(self) -> dict[str, Any]:
        """The report as JSON data. Times cover `batch_map` itself, and so not the backward pass."""
        total = sum(self.seconds.values()) or 1.0
        return {
            "examples": self.examples,
            "calls_recorded": self.calls_recorded,
            "groups_run": self.groups_run,
            "calls_alone": sum(self.alone.values()),
            "time_share": {phase: round(seconds / total, 3) for phase, seconds in self.seconds.items()},
            "ran_alone": [
                {"call": call, "source": source, "reason": reason, "count": count}
                for (call, source, reason), count in self.alone.most_common(_SHOWN_IN_RESULT)
            ],
            "helped": self.helped,
        }

    def describe(self) -> str:
        """A few lines for the log."""
        data = self.as_dict()
        shares = ", ".join(f"{share:.0%} {phase}" for phase, share in data["time_share"].items())
        lines = [
            f"Autobatch: {self.calls_recorded:,} calls recorded, {self.groups_run:,} groups run "
            f"({self.calls_run / max(self.groups_run, 1):.1f} calls a group). Forward time: {shares}."
        ]
        lines += [
            f"  ran alone {entry['count']:,} times: {entry['call']} at {entry['source']} ({entry['reason']})"
            for entry in data["ran_alone"][:_SHOWN_IN_LOG]
        ]
        if not self.helped:
            lines.append("  Batching did not help: few calls were alike. Use more examples an update, or no batcher.")
        return "\n".join(lines)
