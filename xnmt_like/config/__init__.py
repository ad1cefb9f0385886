"""The registry of components, and recipes: parse, merge, check, build. It knows nothing of training."""

from xnmt_like.config.options import (
    Count,
    DefaultComponent,
    DefaultRef,
    Dropout,
    Incidental,
    InputFile,
    LayerDim,
    OutputFile,
    Reads,
    WeightNoise,
    Writes,
)
from xnmt_like.config.registry import register, registered

__all__ = [
    "Count",
    "DefaultComponent",
    "DefaultRef",
    "Dropout",
    "Incidental",
    "InputFile",
    "LayerDim",
    "OutputFile",
    "Reads",
    "WeightNoise",
    "Writes",
    "register",
    "registered",
]
