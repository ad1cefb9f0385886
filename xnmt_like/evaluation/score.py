"""One result of an evaluation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    task: str
    metric: str
    value: float
    higher_is_better: bool
    signature: str | None = None
    """The settings that another tool needs to arrive at the same number."""
