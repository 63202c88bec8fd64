"""Installs RabbitMQ and Erlang from conda-forge into the user's cache, once."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from filelock import FileLock

from inturn.dev.broker.errors import EmbeddedBrokerError

# The first of these that is installed, or else that conda-forge has.
DEFAULT_SERIES = ("4.3", "4.2")
_FINISHED = ".installed"
OWN_BROKER = "run RabbitMQ yourself (docker compose up rabbitmq) and use `inturn worker` with INTURN_URL"


def chosen_series() -> str | None:
    series = os.environ.get("INTURN_RABBITMQ_SERIES") or None
    if series and not re.fullmatch(r"4\.\d+", series):
        raise EmbeddedBrokerError(f'INTURN_RABBITMQ_SERIES is "{series}". Set it to a series from 4.0 on, such as 4.3.')
    return series


def ensure_installed() -> Path:
    """Return the installation's prefix, downloading it first if it is missing or unfinished."""
    if os.name == "nt":
        raise EmbeddedBrokerError(f"The embedded broker has no Windows build. Use WSL, or {OWN_BROKER}.")
    cache = Path(os.environ.get("INTURN_CACHE_DIR") or platformdirs.user_cache_dir("inturn")).resolve()
    if any(character.isspace() for character in str(cache)):
        raise EmbeddedBrokerError(
            f'RabbitMQ cannot run from "{cache}", because the path contains a space. '
            "Set INTURN_CACHE_DIR to a folder whose path has none."
        )
    wanted = [series] if (series := chosen_series()) else DEFAULT_SERIES
    if prefix := _installed(cache, wanted):
        return prefix
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "install.lock"):
            return _installed(cache, wanted) or asyncio.run(_install(cache, wanted))
    except Exception as error:  # rattler's errors share no narrower base class
        raise EmbeddedBrokerError(
            f"Could not install RabbitMQ {' or '.join(wanted)} from conda-forge into {cache}: {error}\n"
            f"Check the network and that the folder is writable (INTURN_CACHE_DIR moves it), or {OWN_BROKER}."
        ) from error


def _installed(cache: Path, wanted: Sequence[str]) -> Path | None:
    prefixes = (cache / f"rabbitmq-{series}" for series in wanted)
    return next((prefix for prefix in prefixes if (prefix / _FINISHED).exists()), None)


async def _install(cache: Path, wanted: Sequence[str]) -> Path:
    import rattler  # slow to import, and needed only on the first run

    print(f"Installing RabbitMQ into {cache} (once, 430 MB on disk)", file=sys.stderr)
    packages = await rattler.solve(
        ["conda-forge"],
        [f"rabbitmq-server {'|'.join(f'{series}.*' for series in wanted)}"],
        gateway=rattler.Gateway(cache_dir=cache / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    version = next(str(each.version) for each in packages if each.name.normalized == "rabbitmq-server")
    prefix = cache / f"rabbitmq-{'.'.join(version.split('.')[:2])}"
    shutil.rmtree(prefix, ignore_errors=True)
    await rattler.install(packages, prefix, cache_dir=cache / "packages", show_progress=True)
    (prefix / _FINISHED).touch()
    return prefix
