"""From `module:attribute`, a Python file or a TOML file to an App."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from inturn.app.app import App
from inturn.wire.errors import InturnError, did_you_mean


class LoadError(InturnError, ValueError):
    """The app cannot be loaded."""


def load_app(source: str) -> App:
    if "://" in source:
        raise LoadError("The app is a URL. Give the broker's URL with --url, and the app as `module:attribute`.")
    try:
        app = _from_toml(source) if source.lower().endswith(".toml") else _from_python(source)
        app.check()
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(f'"{source}" cannot be loaded. {_cause(error)}') from None
    return app


def _from_toml(path: str) -> App:
    from inturn.declarative import load

    try:
        return load(Path(path))
    except (InturnError, ValueError, OSError) as error:
        raise LoadError(str(error)) from None


def _from_python(source: str) -> App:
    place, _, attribute = source.partition(":")
    module = _import(place)
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if attribute in apps:
        return apps[attribute]
    if not attribute and len(set(map(id, apps.values()))) == 1:
        return next(iter(apps.values()))
    if not apps:
        raise LoadError(f'"{place}" defines no App. Add one, such as: app = App("fleet")')
    if not attribute:
        raise LoadError(f'"{place}" has several apps. Name one: {", ".join(f"{place}:{name}" for name in apps)}.')
    hint = did_you_mean(attribute, apps) or f" It has: {', '.join(apps)}."
    raise LoadError(f'"{place}" has no App named "{attribute}".{hint}')


def _import(place: str) -> ModuleType:
    # A console script, unlike `python -m`, does not look in the current folder.
    folders, name = [Path.cwd()], place
    if place.endswith(".py"):
        path = Path(place).expanduser().resolve()
        if not path.is_file():
            raise LoadError(f'There is no file "{place}".')
        folders.append(path.parent)
        name = path.stem
    elif not all(part.replace("-", "_").isidentifier() for part in place.split(".")):
        raise LoadError(f'"{place}" names no module. Give `module:attribute`, a Python file or a TOML file.')
    for folder in map(str, folders):
        if folder not in sys.path:
            sys.path.insert(0, folder)
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise LoadError(
            f'There is no module "{name}" in {Path.cwd()} or on the Python path. '
            "Give `module:attribute`, a Python file or a TOML file."
        ) from None
    if place.endswith(".py") and Path(module.__file__ or "").resolve() != path:
        raise LoadError(f'"{place}" has the name of another module, "{name}". Rename the file.')
    return module


def _cause(error: Exception) -> str:
    """The error, and the lines of the user's code that led to it."""
    ours = (str(Path(__file__).parent), str(Path(importlib.__file__).parent), "<frozen")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join([*traceback.format_exception_only(error), *traceback.format_list(frames)]).rstrip()
