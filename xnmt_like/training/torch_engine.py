"""The engine that trains with PyTorch."""

import math
from typing import Any

import torch

from xnmt_like.optim.trainers import Trainer
from xnmt_like.training.context import TrainingContext
from xnmt_like.training.parts import NOISY, NOT_FINITE, Objective, Outcome, Tally, Window, add_tallies


class TorchEngine:
    """Runs the batches of a window one after the other, so memory does not grow with `update_every`."""

    def __init__(self, trainer: Trainer, context: TrainingContext) -> None:
        self._trainer, self._context = trainer, context
        self._parameters = [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]
        self._scaler = torch.amp.GradScaler(context.device.type, enabled=context.precision == "fp16")
        self._outcome = Outcome()
        self._has_gradients = False
        trainer.zero_grad()

    def accumulate(self, objective: Objective, window: Window) -> dict[str, Tally]:
        sums: dict[str, Tally] = {}
        for batch in window.batches:
            with torch.enable_grad():
                with self._context.autocast():
                    loss = objective(batch, window)
                if loss.value.requires_grad:
                    self._scaler.scale(loss.value.float()).backward()
            add_tallies(sums, loss.logged)
        self._context.peers.sum_gradients(self._parameters)
        self._has_gradients = any(parameter.grad is not None for parameter in self._parameters)
        if self._has_gradients and self._scaler.is_enabled():
            self._scaler.scale(torch.ones((), device=self._context.device))  # starts the scaler if no batch came here
            self._scaler.unscale_(self._trainer.optimizer)
        return sums

    def has_finite_gradients(self) -> bool:
        gradients = (parameter.grad for parameter in self._parameters if parameter.grad is not None)
        return all(bool((grad._values() if grad.is_sparse else grad).isfinite().all()) for grad in gradients)

    def step(self) -> None:
        norm = self._trainer.clip()
        if not math.isfinite(norm):
            self._outcome = Outcome(norm, NOT_FINITE)
        elif self._trainer.is_noisy(norm):
            self._outcome = Outcome(norm, NOISY)
        else:
            self._trainer.step()
            self._outcome = Outcome(norm)

    def finish_window(self) -> Outcome:
        if self._has_gradients:
            self._scaler.update()
        self._trainer.zero_grad()
        outcome, self._outcome = self._outcome, Outcome()
        return outcome

    def restart(self) -> None:
        self._trainer.restart()

    def export_weights(self) -> None:
        """The modules are what is trained."""

    def import_weights(self) -> None:
        """The modules are what is trained."""

    def state_dict(self) -> dict[str, Any]:
        return {"trainer": self._trainer.state_dict(), "loss_scale": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trainer.load_state_dict(state["trainer"])
        self._scaler.load_state_dict(state["loss_scale"])

    def close(self) -> None:
        """It holds nothing outside this process."""
