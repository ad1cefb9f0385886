"""From a function of tensors to an ONNX file."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xnmt_like.exporting.refusals import NotExportableError

OPSET = 18


@dataclass(frozen=True)
class Graph:
    """Axis 0 of every input and output is the batch."""

    compute: Callable[..., Sequence[Tensor]]
    inputs: Mapping[str, Tensor]  # to trace with; an axis that can vary must be longer than 1
    outputs: Sequence[str]
    lengths: Mapping[str, tuple[int, str]]  # for an input with a second axis that can vary: its number and its name


class _Traced(nn.Module):
    def __init__(self, model: nn.Module, compute: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.model, self._compute = model, compute  # the weights get their names from the model

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self._compute(*inputs))


def write_graph(graph: Graph, model: nn.Module, file: Path) -> dict[str, Any]:
    """Returns its entry in the description."""
    axes = [dict([(0, "batch"), *filter(None, [graph.lengths.get(name)])]) for name in graph.inputs]
    try:
        with _quiet():
            program = torch.onnx.export(
                _Traced(model, graph.compute).eval(),
                (list(graph.inputs.values()),),
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_shapes=(axes,),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        if "conflicts between user-specified ranges" in cause:
            cause = "it fixes the batch size or the length, as a Python loop over either does"
        reason = f"its code is no fixed graph of operators that ONNX has ({cause}). --debug shows more."
        raise NotExportableError("The model", model, reason) from error
    assert program is not None
    traced = program.model.graph
    for node in traced.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.save(file)
    sides = {"inputs": traced.inputs, "outputs": traced.outputs}
    return {"file": file.name} | {side: {value.name: _type_of(value) for value in each} for side, each in sides.items()}


def _type_of(value: Any) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    return {"type": str(value.dtype.numpy()), "shape": shape}


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on packages that we do not use, and prints the half-made graph when it fails."""
    loggers = [logging.getLogger(name) for name in ("torch", "torch.onnx", "torch.export", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
