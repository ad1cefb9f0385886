"""Follow the regularized leader, which torch.optim lacks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import Optimizer

from xnmt_like.config import NonNegative, register
from xnmt_like.optim.base import Trainer


@register
class Ftrl(Trainer):
    """FTRL-Proximal (McMahan et al., 2013), as in MXNet. It is made for linear models that start at zero.

    It computes each weight from the sums of its gradients, so a weight's earlier value is lost at its first update.

    Args:
        learning_rate: Each weight's rate is this over beta + √(the sum of its squared gradients).
        lamda1: The L1 term: a weight is exactly zero while its summed gradient is no larger. So spelt in MXNet.
        beta: Keeps the first steps small.
        weight_decay: The L2 term.
    """

    lazy_rows = True
    can_restart = False

    def __init__(
        self,
        *,
        learning_rate: NonNegative = 0.1,
        lamda1: NonNegative = 0.01,
        beta: NonNegative = 1.0,
        weight_decay: NonNegative = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.learning_rate, self.lamda1, self.beta, self.weight_decay = learning_rate, lamda1, beta, weight_decay

    def build_optimizer(self, groups: list[dict[str, Any]], learning_rate: float) -> Optimizer:
        return _FtrlOptimizer(groups, learning_rate, self.lamda1, self.beta, self.weight_decay)


class _FtrlOptimizer(Optimizer):
    def __init__(self, params: Iterable[Any], lr: float, lamda1: float, beta: float, weight_decay: float) -> None:
        defaults = {"lr": lr, "lamda1": lamda1, "beta": beta, "weight_decay": weight_decay}
        for name, value in defaults.items():
            if not value >= 0:
                raise ValueError(f"{name} must be at least 0, not {value}")
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # The formulas divide by the rate, which a warm-up starts at 0.
            for weight in group["params"] if group["lr"] else ():
                if weight.grad is not None:
                    self._update(weight, weight.grad, group)

    def _update(self, weight: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        state, rate = self.state[weight], group["lr"]
        if not state:
            state.update(z=torch.zeros_like(weight), n=torch.zeros_like(weight))
        z, old_root = state["z"], state["n"].sqrt()
        root = state["n"].addcmul_(gradient, gradient).sqrt()
        z += gradient - (root - old_root) * weight / rate
        shrunk = (z.sign() * group["lamda1"] - z) / ((group["beta"] + root) / rate + group["weight_decay"])
        weight.copy_(torch.where(z.abs() > group["lamda1"], shrunk, 0.0))
