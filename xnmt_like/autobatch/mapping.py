"""`batch_map`, the entry point."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from greenlet import getcurrent

from xnmt_like.autobatch.recording.interception import intercepting
from xnmt_like.autobatch.recording.recorder import Recorder
from xnmt_like.autobatch.report import BatchReport
from xnmt_like.autobatch.results import settle_results
from xnmt_like.autobatch.waiting import Driver


def batch_map(
    function: Callable[[Any], Any], examples: Iterable[Any], *, report: BatchReport | None = None
) -> list[Any]:
    """`[function(example) for example in examples]`, in values and gradients, with calls that are alike run together.

    `function` is a module or any other callable, written for one example in plain PyTorch. A `report` adds up what was
    batched and what was not.
    """
    examples = list(examples)
    if isinstance(getattr(getcurrent(), "recorder", None), Recorder):  # the enclosing call batches these too
        return [function(example) for example in examples]
    report = report or BatchReport()
    started, accounted = time.perf_counter(), sum(report.seconds.values())
    driver = Driver(function, report)
    with _without_collection():
        try:
            with intercepting():
                results = driver.run(examples)
            results = settle_results(driver.recorder, results)
            report.examples += len(examples)
            report.calls_recorded += len(driver.recorder.calls) - len(driver.recorder.tape.constants)
        finally:
            driver.close()
    report.seconds["recording"] += time.perf_counter() - started - (sum(report.seconds.values()) - accounted)
    return results


@contextmanager
def _without_collection() -> Iterator[None]:
    """The collector would walk the tape again and again, and its timing would decide which values are still held."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
