"""The three parts in which regimens differ: the feed, the objective and the engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor


class Stateful(Protocol):
    """Something that a checkpoint holds. Its state is made of tensors, plain values, lists and dictionaries."""

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass(frozen=True)
class Window:
    """The examples of one optimizer update. Its counts cover all processes."""

    batches: Sequence[Any]  # this process's share, each handed to the objective in turn; it may be empty
    num_examples: int
    num_targets: int
    whole: Any = None  # all the examples as one batch, for objectives that divide by counts of their own


@dataclass(frozen=True)
class Step:
    """What logs, schedules and `num_steps` count as one update: one window, or all those of a PPO rollout."""

    windows: Iterable[Window]
    epoch: int  # from 1
    ends_epoch: bool = False


class Feed(Stateful, Protocol):
    """Decides which examples form the next update. It never runs dry: the loop decides when to stop."""

    @property
    def steps_per_epoch(self) -> int | None:
        """None if it is not known beforehand."""

    def next_step(self) -> Step: ...


class Tally(NamedTuple):
    """A sum and the count that it is divided by for the log."""

    total: float
    weight: float

    @property
    def mean(self) -> float:
        return self.total / self.weight if self.weight else 0.0


@dataclass(frozen=True)
class BatchLoss:
    """What an objective makes of one batch."""

    value: Tensor  # the batch's share of the window's loss: its sums, divided by the whole window's counts
    logged: Mapping[str, Tally] = field(default_factory=dict)  # "loss", and further losses or statistics


class Objective(Protocol):
    def __call__(self, batch: Any, window: Window, /) -> BatchLoss: ...


class Engine(Stateful, Protocol):
    """Computes gradients and changes weights. Its state is the optimizer's."""

    def accumulate(self, objective: Objective, window: Window) -> dict[str, Tally]:
        """Leaves the window's final gradients in place, and returns this process's logged sums."""

    def has_finite_gradients(self) -> bool: ...

    def step(self) -> None:
        """Clips the gradients and changes the weights, unless the gradients are not finite."""

    def finish_window(self) -> "Outcome":
        """Drops the gradients, and says what `step` did with them."""

    def restart(self) -> None:
        """Forgets the optimizer's moments."""

    def export_weights(self) -> None:
        """Brings the PyTorch modules up to date, before they are evaluated or saved."""

    def import_weights(self) -> None:
        """Takes over the weights of the PyTorch modules, after they were set from outside."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Outcome:
    gradient_norm: float | None = None  # before clipping; None if `step` was not called
    skipped: str | None = None  # NOT_FINITE or NOISY, if the weights were left as they are


NOT_FINITE, NOISY = "not finite", "noisy"


def add_tallies(sums: dict[str, Tally], more: Mapping[str, Sequence[float]]) -> None:
    for name, (total, weight) in more.items():
        before = sums.get(name, Tally(0.0, 0.0))
        sums[name] = Tally(before.total + total, before.weight + weight)
