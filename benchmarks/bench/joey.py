"""Runs Joey NMT in its own environment, and reads the figures that it logs itself."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import yaml
from measuring import PEER_SETTINGS, Setting, corpus_file

_SPLITS = ("train", "dev", "test")


def training_speed(setting: Setting, updates: int, overrides: str | None = None) -> float:
    """Target tokens per second. `overrides` names a file with another model."""
    with tempfile.TemporaryDirectory() as folder:
        config = _config(Path(folder) / "model")
        if overrides:
            other = yaml.safe_load((PEER_SETTINGS / overrides).read_text())
            config["model"] = other["model"]
            config["training"] |= other["training"]
        config["training"] |= {"updates": updates, "logging_freq": updates, "validation_freq": 2 * updates}
        return _last(r"Tokens per Sec: *([\d.]+)", _run(setting, "train", config, "--skip-test"))


def train(setting: Setting) -> None:
    """Unless an earlier run has."""
    finished = setting.out / "joeynmt" / f"trained-for-{setting.epochs}-epochs"
    if not finished.exists():
        config = _config(finished.parent)
        config["training"]["epochs"] = setting.epochs
        _run(setting, "train", config, "--skip-test")
        finished.touch()


def search(setting: Setting) -> tuple[float, float]:
    """The seconds of beam search over the test set, and its BLEU. The dev set goes first, and warms up."""
    log = _run(setting, "test", _config(setting.out / "joeynmt"))
    return _last(r"Generation took ([\d.]+)", log), _last(r"bleu: *([\d.]+)", log)


def _config(model_folder: Path) -> dict[str, Any]:
    config = yaml.safe_load((PEER_SETTINGS / "joeynmt_tanaka.yaml").read_text())
    config["model_dir"] = str(model_folder)
    for split in _SPLITS:
        source, _ = (corpus_file(f"tanaka/{split}.{language}") for language in ("ja", "en"))
        config["data"][split] = str(source.with_suffix(""))
    return config


def _run(setting: Setting, mode: str, config: dict[str, Any], *flags: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "settings.yaml"
        path.write_text(yaml.safe_dump(config))
        command = [setting.python_of("joeynmt"), "-m", "joeynmt", mode, path, *flags]
        done = subprocess.run(
            command, env=setting.peer_environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    if done.returncode:
        raise SystemExit(f"Joey NMT failed:\n{done.stdout[-3000:]}")
    return done.stdout


def _last(pattern: str, log: str) -> float:
    return float(re.findall(pattern, log)[-1])
