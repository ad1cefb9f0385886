"""How the profiler, the monitor and the compiler get between the loop and its engine."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from xnmt_like.training.parts import Engine, Objective, Tally, Window

Accumulate = Callable[[Objective, Window], dict[str, Tally]]


class Interceptor(Protocol):
    def around(self, accumulate: Accumulate) -> Accumulate:
        """What to call in place of an engine's `accumulate`."""


def intercepted(engine: Engine, interceptors: Sequence[Interceptor]) -> Engine:
    """The first interceptor is the innermost. With none it is the engine itself, so a plain run pays nothing."""
    return cast(Engine, _InterceptedEngine(engine, interceptors)) if interceptors else engine


class _InterceptedEngine:
    def __init__(self, engine: Engine, interceptors: Sequence[Interceptor]) -> None:
        self._engine = engine
        self.accumulate: Accumulate = engine.accumulate
        for interceptor in interceptors:
            self.accumulate = interceptor.around(self.accumulate)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)
