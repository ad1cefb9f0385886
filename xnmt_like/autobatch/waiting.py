"""Runs each example in a greenlet, so that one which asks for a value can wait until the others have asked too.

Taking turns like that is wrong for code that keeps state outside the example. So the first example that has to wait,
and the one after it, are *scouts*: they run to their ends alone. If they only set attributes of modules, each example
gets its own. If they changed anything else, the rest run one after another as well.
"""

import contextvars
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from greenlet import getcurrent, greenlet
from torch import Tensor, nn

from xnmt_like.autobatch.recording.aliases import Aliases
from xnmt_like.autobatch.recording.catalog import Catalog
from xnmt_like.autobatch.recording.interception import RecordingMode
from xnmt_like.autobatch.recording.modules import Modules
from xnmt_like.autobatch.recording.recorder import Recorder
from xnmt_like.autobatch.recording.routes import route_of
from xnmt_like.autobatch.report import BatchReport
from xnmt_like.autobatch.running.executor import Executor
from xnmt_like.autobatch.sharing import Attribute, Snapshot
from xnmt_like.autobatch.signatures import Kind
from xnmt_like.autobatch.thread_state import Baseline

Request = tuple[Sequence[int], Sequence[Kind]]


class Example(greenlet):
    """While it is the current greenlet, calls go to its `recorder`."""

    def __init__(self, driver: "Driver", example: Any) -> None:
        super().__init__()
        self.gr_context = contextvars.copy_context()
        self.recorder: Recorder | None = driver.recorder
        self.recall = driver.recall
        self.attributes: dict[Attribute, Any] = {}  # those that it set on modules, while another example runs
        self.request: Request | None = None  # None while it waits for the examples before it to end
        self.result: Any = None
        self._function, self._example = driver.function, example

    def run(self, _: None) -> None:
        with RecordingMode():
            self.result = self._function(self._example)


class Driver:
    def __init__(self, function: Callable[[Any], Any], report: BatchReport) -> None:
        self.function = function
        self.recorder = Recorder(Catalog.of_this_thread(), self, route_of)
        self.recorder.aliases, self.recorder.modules = Aliases(self.recorder), Modules(self.recorder)
        self._report = report
        self._executor = Executor(self.recorder.tape, report)
        self._baseline = Baseline()
        self._has_scouted = False
        self._snapshot: Snapshot | None = None  # taken when the first scout asks for a value
        self._examples: list[Example] = []
        self._private: dict[Attribute, Any] = {}  # attributes that each example has for itself, as the scout left them

    def run(self, examples: Sequence[Any]) -> list[Any]:
        """The results, which still hold lazy values."""
        self._examples = [Example(self, example) for example in examples]
        try:
            for example in self._examples:
                snapshot = self._snapshot  # if there is one already, this example is the second scout
                self._resume(example, None)
                if snapshot is not None:
                    self._learn_from_scouts(snapshot)
            waiting = self._examples
            while waiting := [example for example in waiting if not example.dead]:
                self._answer(waiting)
            return [example.result for example in self._examples]
        finally:
            for example in self._examples:
                if example:
                    example.throw()
            self._share_attributes(len(self._examples), self._private)
            self._examples = []

    def close(self) -> None:
        """Breaks the cycles of references, so that memory is free at once and not at the next collection."""
        self.recorder.close()
        vars(self).clear()

    def values_of(self, ids: Sequence[int], kinds: Sequence[Kind]) -> list[Tensor]:
        example = getcurrent()
        if not ids or getattr(example, "recorder", None) is not self.recorder:
            return self._executor.values_of(ids, kinds)
        if not self._has_scouted or self.recorder.is_off:
            return self._baseline.run(lambda: self._answer_scout(example, ids, kinds))
        example.request = (ids, kinds)
        return self._baseline.run(example.parent.switch)

    def count_alone(self, name: str, frame: FrameType, reason: str) -> None:
        if not self.recorder.is_off:
            self._report.alone[name, f"{frame.f_code.co_filename}:{frame.f_lineno}", reason] += 1
            self._report.calls_run += 1
            self._report.groups_run += 1

    def before_effect(self) -> None:
        pass

    def recall(self, module: nn.Module, name: str) -> bool:
        """Gives an example an attribute that it has not set itself: what the examples before it leave there."""
        if (module, name) not in self._private:
            return False
        example = getcurrent()
        position = self._examples.index(example)
        if not all(earlier.dead for earlier in self._examples[:position]):
            example.request = None
            self._baseline.run(example.parent.switch)
        self._share_attributes(position, [(module, name)])
        return True

    def _answer_scout(self, scout: Example, ids: Sequence[int], kinds: Sequence[Kind]) -> list[Tensor]:
        """Nothing can join the scout's calls, so from here on it runs as it would without the batcher."""
        recorder, scout.recorder = self.recorder, None
        try:
            recorder.is_off = True
            tensors = self._executor.values_of(ids, kinds)
            if not self._has_scouted:
                recorder.aliases.settle_all()
                self._has_scouted, self._snapshot = True, Snapshot(self.function)
            return tensors
        finally:
            scout.recorder = recorder

    def _learn_from_scouts(self, snapshot: Snapshot) -> None:
        self._snapshot = None
        attributes, other_change = (
            ([], "a weight") if self.recorder.changed_weights else snapshot.changes(self.recorder.modules.assigned)
        )
        if other_change is None:
            self.recorder.is_off = False
            self.recorder.modules.forget()
            self.recorder.modules.volatile = {id(module) for module, _ in attributes}
            self._private = {
                (module, name): vars(module).pop(name) for module, name in attributes if name in vars(module)
            }
        else:
            reason = f"it asks for values, and changes {other_change} that examples share"
            name = getattr(self.function, "__name__", type(self.function).__name__)
            remaining = sum(not example.dead for example in self._examples)
            self._report.alone[name, "the whole example", reason] += remaining
            self._report.calls_run += remaining
            self._report.groups_run += remaining

    def _answer(self, waiting: list[Example]) -> None:
        if waiting[0].request is None:
            self._resume(waiting[0], None)
            return
        asking = [(example, example.request) for example in waiting if example.request is not None]
        ids = [value for _, request in asking for value in request[0]]
        tensors = iter(self._executor.values_of(ids, [kind for _, request in asking for kind in request[1]]))
        for example, request in asking:
            self._resume(example, [next(tensors) for _ in request[0]])

    def _resume(self, example: Example, answer: list[Tensor] | None) -> None:
        if not self._private:
            example.switch(answer)
            return
        for (module, name), value in example.attributes.items():
            vars(module)[name] = value
        try:
            example.switch(answer)
        finally:
            example.attributes = {(m, name): vars(m).pop(name) for m, name in self._private if name in vars(m)}

    def _share_attributes(self, position: int, attributes: Any) -> None:
        """Sets each attribute as the plain loop would have it before the example at this position."""
        for attribute in attributes:
            setters = (example for example in reversed(self._examples[:position]) if attribute in example.attributes)
            last = next(setters, None)
            vars(attribute[0])[attribute[1]] = self._private[attribute] if last is None else last.attributes[attribute]
