"""Runs the Python files and modules that register a user's components."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from xnmt_like.config.nodes import Place
from xnmt_like.config.registry import Registration, activate, registration_of
from xnmt_like.files.errors import InputError, XnmtLikeError, suggest

ENTRY_POINT_GROUP = "xnmt_like.plugins"
_DIGEST = "__xnmt_plugin_digest__"


def load_plugins(specs: Iterable[str | os.PathLike[str]] = (), base_folder: str | os.PathLike[str] = ".") -> list[Path]:
    """Loads the installed plugins, then these files (relative to `base_folder`) and modules, and returns their files.

    Loading one again, or a copy of it, is harmless. A plugin that fails raises an InputError.
    """
    modules = load_modules([(os.fspath(spec), None) for spec in specs], Path(base_folder))
    return files_of(modules)


def load_modules(specs: list[tuple[str, Place | None]], folder: Path) -> list[ModuleType]:
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        with _explained(f"The installed plugin {entry_point.name!r}", None):
            entry_point.load()
    modules: list[ModuleType] = []
    owners: dict[str, Registration] = {}
    for spec, place in specs:
        with _explained(f"The plugin {spec!r}", place):
            module = _load(spec, folder)
            _claim_tags(module, owners)
        if module not in modules:
            modules.append(module)
    return modules


def files_of(modules: list[ModuleType]) -> list[Path]:
    return [Path(file) for module in modules if (file := getattr(module, "__file__", None))]


def spec_of(module: ModuleType) -> Path | str:
    """What loads this module again from any folder: its file if it was loaded as one, or else its name."""
    return Path(module.__file__ or "") if _DIGEST in vars(module) else module.__name__


def _load(spec: str, folder: Path) -> ModuleType:
    if spec.endswith(".py") or "/" in spec or os.sep in spec:
        return _load_file(folder / os.path.expanduser(spec))
    if os.path.isfile(folder / f"{spec}.py"):
        return _load_file(folder / f"{spec}.py")
    if not all(part.isidentifier() for part in spec.split(".")):
        raise InputError(f"The plugin {spec!r} is neither a file that ends in .py nor the name of a module.")
    try:
        with _importable(folder):
            return importlib.import_module(spec)
    except ModuleNotFoundError as error:
        if not f"{spec}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"There is no plugin module {spec!r}. Install it, or name its .py file.") from error


def _load_file(path: Path) -> ModuleType:
    if not os.path.isfile(path):
        beside = [file.name for file in path.parent.glob("*.py")] if os.path.isdir(path.parent) else []
        advice = suggest(path.name, beside) if beside else "Its path starts at the recipe's folder."
        raise InputError(f"There is no plugin file {path}. {advice}")
    path = path.resolve()
    source = path.read_bytes()
    digest = hashlib.sha256(source).hexdigest()[:16]
    module = _already_loaded(path, digest) or _run(path, source, digest)
    vars(module).update({"__file__": str(path), _DIGEST: digest})
    return module


def _already_loaded(path: Path, digest: str) -> ModuleType | None:
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get(_DIGEST) == digest:
            return module
    imported = sys.modules.get(path.stem)  # by the user's own code, or by another plugin
    file = getattr(imported, "__file__", None)
    return imported if imported and file and _DIGEST not in vars(imported) and Path(file).resolve() == path else None


def _run(path: Path, source: bytes, digest: str) -> ModuleType:
    # Under its own name, another plugin that imports it gets the same classes. It must not hide a real module, though.
    is_free = path.stem.isidentifier() and path.stem not in sys.modules
    found = importlib.util.find_spec(path.stem) if is_free else None
    is_free = is_free and (found is None or found.origin == str(path))
    name = path.stem if is_free else f"_xnmt_plugin_{digest}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        with _importable(path.parent):
            # Not through the import system, whose cached bytecode can outlive an edit made within the same second.
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _claim_tags(module: ModuleType, owners: dict[str, Registration]) -> None:
    """Another recipe's plugin may have taken these tags since the module ran; one of the same recipe may not."""
    for value in list(vars(module).values()):
        registration = registration_of(value) if callable(value) else None
        if registration is not None and registration.component.__module__ == module.__name__:
            owner = owners.setdefault(registration.tag, registration)
            if owner.component.__module__ != module.__name__:
                first = spec_of(sys.modules[owner.component.__module__])
                raise InputError(f"!{registration.tag} is defined by both {first} and {spec_of(module)}. Rename one.")
            activate(registration)


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    entry = os.path.abspath(folder)
    sys.path.append(entry)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        with suppress(ValueError):
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(entry)]


@contextmanager
def _explained(plugin: str, place: Place | None) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        file, line = _origin(error) or ((place.file, place.line) if place else (None, None))
        reason = error.msg if isinstance(error, SyntaxError) else error
        failure = f"{plugin} failed to load: {type(error).__name__}: {reason}"
        raise InputError(str(error) if isinstance(error, XnmtLikeError) else failure, file, line) from error


def _origin(error: BaseException) -> tuple[str, int | None] | None:
    """The line of the user's own code at which it failed, rather than one inside a library that it called."""
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return error.filename, error.lineno
    frames = traceback.extract_tb(error.__traceback__)
    first = next((frame for frame in frames if frame.name == "<module>"), None)
    if first is None:
        return None
    last = [frame for frame in frames if frame.filename == first.filename][-1]
    return last.filename, last.lineno
