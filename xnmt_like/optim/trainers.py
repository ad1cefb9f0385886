"""Trainers: a torch optimizer together with clipping and a learning rate that can be changed while training."""

import copy
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.optim import Optimizer

from xnmt_like.config import register
from xnmt_like.files.errors import OptionError
from xnmt_like.optim.schedulers import BASE_RATE, RATE_SCALE
from xnmt_like.optim.sparse import coalesce_gradient, present_rows_only

_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Decay = Annotated[float, Field(ge=0, lt=1)]
_NOISE_WINDOW = 100  # updates
_NOISE_DEVIATIONS = 4


class Trainer:
    """The base class of trainers. Define `build_optimizer`, and set `learning_rate` in the constructor.

    Args:
        skip_noisy: Skip an update whose log gradient norm is over 4 standard deviations from the last 100 updates'.
        rescale_grads: Clip the gradients to this global L2 norm. 0 or null turns clipping off.
    """

    lazy_rows = False
    """Whether to hand the optimizer a sparse gradient as a dense one of the rows present. Right for any optimizer
    that works element by element and whose state starts at zero."""
    has_schedule = False
    """Whether it sets its own rate at each update, which rules out a scheduler."""

    def __init__(self, *, skip_noisy: bool = False, rescale_grads: _Rate | None = 5.0) -> None:
        self.skip_noisy, self.rescale_grads = skip_noisy, rescale_grads
        self._unbound_rate = 0.001
        self._optimizer: Optimizer | None = None
        self._log_norms: deque[float] = deque(maxlen=_NOISE_WINDOW)

    @staticmethod
    def wrap(optimizer: Optimizer, *, rescale_grads: float | None = 5.0, skip_noisy: bool = False) -> "Trainer":
        """A trainer that steps an optimizer which you have built."""
        return _WrappedTrainer(optimizer, rescale_grads=rescale_grads, skip_noisy=skip_noisy)

    def build_optimizer(self, groups: list[dict[str, Any]], learning_rate: float) -> Optimizer:
        raise NotImplementedError(f"{type(self).__name__} must define build_optimizer(groups, learning_rate).")

    def bind(self, parameter_groups: Iterable[Any]) -> None:
        """Builds a fresh optimizer for these parameters, or for groups of them in torch's form."""
        self._optimizer = self.build_optimizer(_as_groups(parameter_groups), self._unbound_rate)

    @property
    def optimizer(self) -> Optimizer:
        if self._optimizer is None:
            raise RuntimeError("This trainer has no parameters yet. Call trainer.bind(model.parameters()) first.")
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The rate of the next update, in the first group.

        Setting it scales every group, and the rest of any schedule, by the same factor. While the rate is 0 there is
        no such factor, so the value is taken as the rate that the schedule starts from.
        """
        return self._unbound_rate if self._optimizer is None else float(self._optimizer.param_groups[0]["lr"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not 0 <= rate < math.inf:
            raise OptionError("learning_rate", f"A learning rate must be finite and at least 0, not {rate}.")
        if self._optimizer is None:
            self._unbound_rate = rate
        elif self.learning_rate > 0:
            self.scale_learning_rate(rate / self.learning_rate)
            self._optimizer.param_groups[0]["lr"] = rate  # exactly, without the ratio's rounding
        elif rate > 0:
            self._rise_from_zero(rate)

    def scale_learning_rate(self, factor: float) -> None:
        """Multiplies this rate and all later ones, also at a moment when the schedule is at 0."""
        if self._optimizer is None:
            self._unbound_rate *= factor
            return
        for group in self._optimizer.param_groups:
            group.setdefault(BASE_RATE, group["lr"])
            group[RATE_SCALE] = group.get(RATE_SCALE, 1.0) * factor
            group["lr"] = group["lr"] * factor

    def clip(self) -> float:
        """Clips the gradients to `rescale_grads`, and returns their norm from before. If not finite, they stay."""
        gradients = list(self._gradient_values())
        norm = float(torch.nn.utils.get_total_norm(gradients))
        if self.rescale_grads and self.rescale_grads < norm < math.inf:
            for gradient in gradients:
                gradient.mul_(self.rescale_grads / norm)
        return norm

    def is_noisy(self, norm: float) -> bool:
        """Whether `skip_noisy` rejects an update of this gradient norm. Ask once an update: it keeps the history."""
        if not self.skip_noisy or not 0 < norm < math.inf:
            return False
        history, log_norm = np.array(self._log_norms), math.log(norm)
        self._log_norms.append(log_norm)
        if len(history) < _NOISE_WINDOW:
            return False
        return bool(abs(log_norm - history.mean()) > _NOISE_DEVIATIONS * history.std() + 1e-9)

    def step(self) -> None:
        """Applies the gradients as they are; `clip` comes before it."""
        with present_rows_only(self.optimizer) if self.lazy_rows else nullcontext():
            self.optimizer.step()

    def zero_grad(self) -> None:
        for parameter in self._parameters():
            parameter.grad = None

    def restart(self) -> None:
        """Forgets the optimizer's moments. The rate stays."""
        self.optimizer.state.clear()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "log_norms": list(self._log_norms)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # torch would adopt the given tensors and then update them in place.
        self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))
        self._log_norms = deque(state["log_norms"], maxlen=_NOISE_WINDOW)

    def _rise_from_zero(self, rate: float) -> None:
        groups = self.optimizer.param_groups
        first_base = groups[0].get(BASE_RATE)
        for group in groups:
            if not first_base:
                group[BASE_RATE] = rate
            group[RATE_SCALE] = rate / first_base if first_base else 1.0
            group["lr"] = group[BASE_RATE] * group[RATE_SCALE]
        groups[0]["lr"] = rate

    def _parameters(self) -> Iterator[Tensor]:
        return (parameter for group in self.optimizer.param_groups for parameter in group["params"])

    def _gradient_values(self) -> Iterator[Tensor]:
        for parameter in self._parameters():
            if parameter.grad is not None:
                yield coalesce_gradient(parameter).values() if parameter.grad.is_sparse else parameter.grad


@register
class SimpleSGDTrainer(Trainer):
    """Stochastic gradient descent.

    Args:
        e0: The learning rate.
        momentum: How much of the previous step is kept.
        weight_decay: This multiple of each weight is added to its gradient, after clipping.
    """

    lazy_rows = True

    def __init__(self, *, e0: _Rate = 0.1, momentum: _Decay = 0.0, weight_decay: _Rate = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.learning_rate, self.momentum, self.weight_decay = e0, momentum, weight_decay

    def build_optimizer(self, groups: list[dict[str, Any]], learning_rate: float) -> Optimizer:
        # Not fused: that kernel fails on a parameter whose first gradient comes later than the others'.
        return torch.optim.SGD(groups, lr=learning_rate, momentum=self.momentum, weight_decay=self.weight_decay)


@register
class AdamTrainer(Trainer):
    """Adam (Kingma and Ba, 2015).

    Args:
        alpha: The learning rate.
        beta_1: How slowly the mean of the gradients moves.
        beta_2: How slowly the mean of their squares moves.
        eps: Added to the denominator.
        weight_decay: This multiple of each weight is added to its gradient, after clipping.
    """

    lazy_rows = True
    _optimizer_class: type[torch.optim.Adam] = torch.optim.Adam

    def __init__(
        self,
        *,
        alpha: _Rate = 0.001,
        beta_1: _Decay = 0.9,
        beta_2: _Decay = 0.999,
        eps: Annotated[float, Field(gt=0)] = 1e-8,
        weight_decay: _Rate = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.learning_rate, self.weight_decay = alpha, weight_decay
        self.beta_1, self.beta_2, self.eps = float(beta_1), float(beta_2), eps

    def build_optimizer(self, groups: list[dict[str, Any]], learning_rate: float) -> Optimizer:
        parameters = [parameter for group in groups for parameter in group["params"]]
        can_fuse = all(each.is_floating_point() and each.device.type in ("cpu", "cuda") for each in parameters)
        return self._optimizer_class(
            groups,
            lr=learning_rate,
            betas=(self.beta_1, self.beta_2),
            eps=self.eps,
            weight_decay=self.weight_decay,
            fused=can_fuse or None,
        )


@register
class AdamWTrainer(AdamTrainer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        weight_decay: Each update shrinks the weights by this times the learning rate.
    """

    _optimizer_class = torch.optim.AdamW

    def __init__(self, *, weight_decay: _Rate = 0.01, **options: Any) -> None:
        super().__init__(weight_decay=weight_decay, **options)


class _WrappedTrainer(Trainer):
    def __init__(self, optimizer: Optimizer, **options: Any) -> None:
        super().__init__(**options)
        self._optimizer = optimizer

    def build_optimizer(self, groups: list[dict[str, Any]], learning_rate: float) -> Optimizer:
        # The optimizer's parameters are its owner's choice. Only whole groups that it cannot know of are added,
        # such as a distiller's projections.
        known = {id(parameter) for parameter in self._parameters()}
        for group in groups[1:]:
            if group["params"] and not any(id(parameter) in known for parameter in group["params"]):
                self.optimizer.add_param_group(group)
        return self.optimizer


def _as_groups(parameter_groups: Iterable[Any]) -> list[dict[str, Any]]:
    given = list(parameter_groups)
    if given and isinstance(given[0], dict):
        return [{**group, "params": _as_list(group["params"])} for group in given]
    return [{"params": given}]


def _as_list(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)
