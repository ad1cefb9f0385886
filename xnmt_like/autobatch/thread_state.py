"""The settings that torch keeps per thread, and that all greenlets of a thread therefore share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")

any_autocast = torch._C._is_any_autocast_enabled


class Autocasting(NamedTuple):
    grad_enabled: bool
    dtypes: tuple[tuple[str, torch.dtype], ...]  # of each device type on which autocast is on


State = bool | Autocasting
"""What changes the result of a call. Without autocast it is the bare grad mode, which is quicker to get and to hash."""


def current_state() -> State:
    if not any_autocast():
        return torch.is_grad_enabled()
    devices = [device for device in _AUTOCAST_DEVICES if torch.is_autocast_enabled(device)]
    return Autocasting(torch.is_grad_enabled(), tuple((device, torch.get_autocast_dtype(device)) for device in devices))


def grad_enabled(state: State) -> bool:
    return state.grad_enabled if isinstance(state, Autocasting) else state


def set_state(state: State) -> None:
    torch._C._set_grad_enabled(grad_enabled(state))
    if isinstance(state, Autocasting) or any_autocast():
        dtypes = dict(state.dtypes) if isinstance(state, Autocasting) else {}
        for device in _AUTOCAST_DEVICES:
            torch.set_autocast_enabled(device, device in dtypes)
            if device in dtypes:
                torch.set_autocast_dtype(device, dtypes[device])
        torch.clear_autocast_cache()  # a weight cast under other settings may lack its gradient, or have another type


@contextmanager
def using_state(state: State) -> Iterator[None]:
    previous = current_state()
    set_state(state)
    try:
        yield
    finally:
        set_state(previous)


class Baseline:
    """The thread's settings when `batch_map` was called, which hold again whenever an example gives way."""

    def __init__(self) -> None:
        self._state = current_state()
        self._inference = torch.is_inference_mode_enabled()
        self._function_modes = torch._C._len_torch_function_stack()

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls the function under these settings, and then goes back to the present ones."""
        if torch.is_inference_mode_enabled() != self._inference:
            with torch.inference_mode(self._inference):
                return self.run(function)
        if current_state() != self._state:
            with using_state(self._state):
                return self.run(function)
        extra_modes = torch._C._len_torch_function_stack() - self._function_modes
        modes = [torch._C._pop_torch_function_stack() for _ in range(extra_modes)]
        try:
            with torch._C._EnableTorchFunction():
                return function()
        finally:
            for mode in reversed(modes):
                torch._C._push_on_torch_function_stack(mode)
