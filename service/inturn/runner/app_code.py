"""Which code is the app's own, and a fingerprint of it by which a replay tells whether there has been a deploy."""

import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from inturn.app.jobs import Jobs
from inturn.runner.digests import short_hash

_INTURN = Path(__file__).parent.parent
_LIBRARIES = (f"{sysconfig.get_path('stdlib')}/", f"{_INTURN}/", "<frozen")
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/")
_OWN_PACKAGES = ("inturn", "inturn_topology", "inturn_pytest")

# Read once for an app, so that a module which is imported late does not look like a deploy.
_sources: WeakKeyDictionary[Jobs, str] = WeakKeyDictionary()


class AppCode:
    """The app's code is the packages that define its jobs and steps, and whatever else is not an installed library."""

    def __init__(self, app: Jobs) -> None:
        functions = {f"job {name}": job.function for name, job in app.jobs.items()}.items()
        everything = [*functions, *((f"step {step.name}", step.function) for step in app.steps)]
        packages = {str(getattr(function, "__module__", "")).partition(".")[0] for _, function in everything}
        self._roots = tuple(_roots_of(packages.difference(_OWN_PACKAGES)))
        self._owned: dict[str, bool] = {}
        if app not in _sources:
            _sources[app] = short_hash(" ".join(sorted(set(self._modules()))).encode())
        parts = [_sources[app], app.source or "", *(f"{name} {_identity(function)}" for name, function in everything)]
        self.fingerprint = short_hash("\n".join(parts).encode())

    def owns(self, filename: str) -> bool:
        if filename not in self._owned:
            is_library = filename.startswith(_LIBRARIES) or any(each in filename for each in _LIBRARY_FOLDERS)
            self._owned[filename] = not is_library or filename.startswith(self._roots)
        return self._owned[filename]

    def _modules(self) -> Iterator[str]:
        for name, module in list(sys.modules.items()):
            # Not getattr, which makes a lazy module load itself.
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if not isinstance(file, str) or name.partition(".")[0] in _OWN_PACKAGES or not self.owns(file):
                continue
            # The script that starts a worker differs from one way of starting it to the next.
            if name not in ("__main__", "__mp_main__") or file.startswith(self._roots):
                with suppress(OSError):
                    status = Path(file).stat()
                    yield _hash_of_file(file, status.st_mtime_ns, status.st_size)


def _roots_of(packages: set[str]) -> Iterator[str]:
    for package in packages:
        module = sys.modules.get(package)
        if hasattr(module, "__path__"):
            yield from (f"{folder}/" for folder in getattr(module, "__path__", ()))
        elif file := getattr(module, "__file__", None):
            yield file


@lru_cache(maxsize=10_000)
def _hash_of_file(file: str, _modified: int, _size: int) -> str:
    return short_hash(Path(file).read_bytes())


def _identity(function: Callable[..., Any]) -> str:
    """Tells apart two functions of one file, and two that have no file."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or code.co_filename.startswith(f"{_INTURN}/"):
        return ""
    return _contents(code) if code.co_filename.startswith("<") else f"{code.co_qualname}:{code.co_firstlineno}"


def _contents(code: CodeType) -> str:
    constants = [_contents(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    ordered = [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in constants]
    return short_hash(code.co_code + repr((ordered, code.co_names)).encode())
