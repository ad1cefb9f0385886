"""State that the nodes of one backward pass share."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

_State = TypeVar("_State")


class PerPass(Generic[_State]):
    """A graph may be differentiated several times, and in part, so nothing may be left over from an earlier pass."""

    def __init__(self) -> None:
        self._states: dict[int, _State] = {}

    def current(self) -> _State:
        return self._states[torch._C._current_graph_task_id()]

    def current_or(self, make: Callable[[], _State]) -> _State:
        this_pass = torch._C._current_graph_task_id()
        if this_pass not in self._states:
            self._states[this_pass] = make()
            torch.autograd.Variable._execution_engine.queue_callback(lambda: self._states.__delitem__(this_pass))
        return self._states[this_pass]
