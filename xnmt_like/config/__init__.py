"""The registry of components, and recipes: parse, merge, check, build. It knows nothing of training."""

from xnmt_like.config.descriptions import describe, plugins_of, rebuild
from xnmt_like.config.experiment import ExperimentSpec, FileOption
from xnmt_like.config.help import component_help, components_by_kind
from xnmt_like.config.options import (
    BelowOne,
    Count,
    DefaultComponent,
    DefaultRef,
    Dropout,
    Incidental,
    InputFile,
    LayerDim,
    NonNegative,
    OutputFile,
    Positive,
    Reads,
    WeightNoise,
    Writes,
)
from xnmt_like.config.placeholders import Conventions
from xnmt_like.config.plugins import load_plugins
from xnmt_like.config.recipe import load_recipe
from xnmt_like.config.registry import register, registered
from xnmt_like.config.view import Options

__all__ = [
    "BelowOne",
    "Conventions",
    "Count",
    "DefaultComponent",
    "DefaultRef",
    "Dropout",
    "ExperimentSpec",
    "FileOption",
    "Incidental",
    "InputFile",
    "LayerDim",
    "NonNegative",
    "Options",
    "OutputFile",
    "Positive",
    "Reads",
    "WeightNoise",
    "Writes",
    "component_help",
    "components_by_kind",
    "describe",
    "load_plugins",
    "load_recipe",
    "plugins_of",
    "rebuild",
    "register",
    "registered",
]
