"""Controllers of the coefficient of the KL penalty."""

from typing import Any

from xnmt_like.config import NonNegative, Positive, register
from xnmt_like.files.errors import OptionError

_MAX_ERROR = 0.2  # the KL counts as at most this share above or below its target


class KLController:
    """The base class of controllers. Define `update`, which changes `value`, the coefficient."""

    value: float

    def update(self, current: float, n_steps: int) -> None:
        """Called after each rollout, with its mean KL per response and its number of responses."""
        raise NotImplementedError(f"{type(self).__name__} must define update(current, n_steps).")

    def state_dict(self) -> dict[str, Any]:
        return {"value": self.value}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.value = state["value"]


@register
class FixedKLController(KLController):
    """Keeps the coefficient of the KL penalty as it is.

    Args:
        kl_coef: The coefficient.
    """

    def __init__(self, *, kl_coef: NonNegative = 0.2) -> None:
        self.value = kl_coef

    def update(self, current: float, n_steps: int) -> None:
        """The coefficient never moves."""


@register
class AdaptiveKLController(KLController):
    """Raises the coefficient while the KL is above a target, and lowers it while below (Ziegler et al., 2019).

    Args:
        init_kl_coef: The first coefficient.
        target: The mean KL per response to aim at.
        horizon: Over this many responses, the coefficient changes by about a fifth at most.
    """

    def __init__(self, *, init_kl_coef: NonNegative = 0.2, target: Positive = 6.0, horizon: Positive = 10000.0) -> None:
        self.value, self.target, self.horizon = init_kl_coef, target, horizon

    def update(self, current: float, n_steps: int) -> None:
        self.require_horizon_for(n_steps)
        error = min(max(current / self.target - 1, -_MAX_ERROR), _MAX_ERROR)
        self.value *= 1 + error * n_steps / self.horizon

    def require_horizon_for(self, n_steps: int) -> None:
        if _MAX_ERROR * n_steps >= self.horizon:
            raise OptionError(
                "horizon",
                f"With a horizon of {self.horizon:g}, a rollout of {n_steps} responses could turn the KL penalty into "
                "a reward. The horizon counts responses: make it several times the size of a rollout.",
            )
