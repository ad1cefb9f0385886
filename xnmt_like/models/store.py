"""Saving a model as a folder that stands alone, and loading it again."""

import logging
import os
import shutil
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from xnmt_like import __version__
from xnmt_like.config import InputFile, describe, load_plugins, plugins_of, rebuild, register
from xnmt_like.files.atomic import recover_folder, write_json, writing_folder
from xnmt_like.files.errors import InputError
from xnmt_like.files.formats import read_versioned_json
from xnmt_like.models.base import Model
from xnmt_like.models.weights import copy_weights, set_weights

logger = logging.getLogger(__name__)

FORMAT = 1
_MANIFEST, _DESCRIPTION, _WEIGHTS, _PLUGINS = "model.json", "model.yaml", "model.safetensors", "plugins"


def save_model(model: Model, folder: str | os.PathLike[str]) -> None:
    """Writes the weights, the description, the vocabularies, and the plugin files that define the model's parts."""
    target = Path(folder)
    require_room_for_model(target)
    with writing_folder(target) as partial:
        (partial / _DESCRIPTION).write_text(describe(model, partial), encoding="utf-8")
        (partial / _WEIGHTS).write_bytes(safetensors.torch.save(copy_weights(model), metadata={"format": "pt"}))
        plugins = [_store_plugin(str(plugin), partial) for plugin in plugins_of(model)]
        write_json(partial / _MANIFEST, {"format": FORMAT, "xnmt_like": __version__, "plugins": plugins})


def _store_plugin(plugin: str, folder: Path) -> str:
    if not plugin.endswith(".py"):
        return plugin
    (folder / _PLUGINS).mkdir(exist_ok=True)
    return Path(shutil.copy(plugin, folder / _PLUGINS)).relative_to(folder).as_posix()


def require_room_for_model(target: Path) -> None:
    """Saving replaces the whole folder, so it must hold nothing else."""
    if target.exists() and not is_model_folder(target) and (target.is_file() or any(target.iterdir())):
        raise InputError("is in the way, and is not a saved model. Move it, or save the model elsewhere.", target)


def is_model_folder(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file()


def load_model(folder: str | os.PathLike[str], *, device: str | torch.device = "cpu") -> Model:
    """The model saved in `folder`, ready to predict. If it was defined by plugin files, they are run."""
    source = Path(folder)
    if not source.exists():
        recover_folder(source)
    if not is_model_folder(source):
        fix = (
            f"Did you mean {source / 'model'}?" if is_model_folder(source / "model") else "Name a run's model/ folder."
        )
        raise InputError(f"is not a saved model: it has no {_MANIFEST}. {fix}", source)
    manifest = read_versioned_json(source / _MANIFEST, FORMAT)
    load_plugins(manifest["plugins"], source)
    # Building draws initial weights; that must not shift the random numbers of whatever is built next.
    with torch.random.fork_rng(devices=[]):
        model: Model = rebuild(source / _DESCRIPTION)
    load_weights(model, source)
    return model.to(device).eval()


def load_weights(model: Model, folder: Path) -> None:
    file = folder / _WEIGHTS
    try:
        set_weights(model, safetensors.torch.load_file(file))
    except (SafetensorError, OSError) as error:
        raise InputError(f"is damaged ({error}). Copy the model again.", file) from error
    except InputError as error:
        raise InputError(error.message, file) from error


@register(factory=True)
def LoadSerialized(*, filename: InputFile) -> Model:
    """A saved model, with its trained weights and its vocabularies.

    Args:
        filename: The model's folder, such as "{OUT}/teacher/model".
    """
    return load_model(filename)
