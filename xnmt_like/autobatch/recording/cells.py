"""Cells: pure modules, whose operations are traced once and then recorded as a single call."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NoReturn

import torch
from greenlet import getcurrent
from torch import nn

from xnmt_like.autobatch.recording.aliases import Aliases
from xnmt_like.autobatch.recording.catalog import randomness_kept, separate_outputs
from xnmt_like.autobatch.recording.lazy import Lazy
from xnmt_like.autobatch.recording.recorder import Recorder
from xnmt_like.autobatch.running.programs import Program
from xnmt_like.autobatch.signatures import Kind, Signature, fill


class _NotACell(BaseException):
    """Ends a trace. It is no `Exception`, so that the module's own handlers let it through."""


class _TracingHost:
    """Refuses all that could not be repeated by running the traced operations again."""

    def values_of(self, ids: Sequence[int], kinds: Sequence[Kind]) -> NoReturn:
        raise _NotACell

    def count_alone(self, name: str, frame: FrameType, reason: str) -> NoReturn:
        raise _NotACell

    def before_effect(self) -> NoReturn:
        raise _NotACell

    def call(self, original: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any, frame: FrameType) -> Any:
        return original(module, *args, **kwargs)

    def before_assignment(self, module: nn.Module, name: str) -> NoReturn:
        raise _NotACell


def trace(recorder: Recorder, original: Callable[..., Any], module: nn.Module, signature: Signature) -> bool:
    """Gives the signature of a module's call its outputs and its runner, if the call can be a cell."""
    host = _TracingHost()
    tracer = Recorder(recorder.catalog, host, recorder.route_of)
    tracer.aliases, tracer.modules = Aliases(tracer), host
    inputs = [tracer.add_constant(None, kind) for kind in signature.operands]
    tracer.tape.constants.clear()  # the inputs are no constants: they only have no call that makes them
    example = getcurrent()
    example.recorder = tracer
    try:
        with torch._C.DisableTorchFunction(), randomness_kept(signature.operands) as drew_numbers:
            with torch._C._EnableTorchFunction():
                result = original(module, *fill(signature.args, inputs), **fill(signature.kwargs, inputs))
            if drew_numbers():  # as by `torch.randn`, whose result would become a constant
                return False
    except (_NotACell, Exception):  # a real mistake is raised again when the module runs the ordinary way
        return False
    finally:
        example.recorder = recorder
    outputs, structure = separate_outputs(result)
    if [lazy.id for lazy in inputs] != list(range(len(inputs))) or not _are_new(tracer, outputs, len(inputs)):
        return False
    recorder.weight_storages |= tracer.weight_storages
    signature.set_outputs([lazy.kind for lazy in outputs], structure)
    kinds = {value: tracer.values[value].kind for value in tracer.tape.constants}
    signature.runner = Program(tracer.tape, signature.operands, kinds, [lazy.id for lazy in outputs])
    tracer.close()
    return True


def _are_new(tracer: Recorder, outputs: list[Any], inputs: int) -> bool:
    """Whether the outputs share memory with nothing, as the values of a recorded call are taken to."""
    if not outputs or any(type(output) is not Lazy or output.recorder is not tracer for output in outputs):
        return False
    roots = {tracer.aliases.root(output.id) for output in outputs}
    return len(roots) == len(outputs) and all(root >= inputs and root not in tracer.tape.constants for root in roots)
