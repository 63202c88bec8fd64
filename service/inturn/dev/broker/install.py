"""Installs RabbitMQ and Erlang from conda-forge into the user's cache, once."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

from inturn.dev.broker.errors import EmbeddedBrokerError

SERIES = "4.2"
OWN_BROKER = "run RabbitMQ yourself (docker compose up rabbitmq) and use `inturn worker` with INTURN_URL"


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
    prefix = cache / f"rabbitmq-{SERIES}"
    finished = prefix / ".installed"
    if finished.exists():
        return prefix
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "install.lock"):
            if not finished.exists():
                print(f"Installing RabbitMQ {SERIES} into {cache} (once, 430 MB on disk)", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download(cache, prefix))
                finished.touch()
    except Exception as error:  # rattler's errors share no narrower base class
        raise EmbeddedBrokerError(
            f"Could not install RabbitMQ {SERIES} from conda-forge into {cache}: {error}\n"
            f"Check the network and that the folder is writable (INTURN_CACHE_DIR moves it), or {OWN_BROKER}."
        ) from error
    return prefix


async def _download(cache: Path, prefix: Path) -> None:
    import rattler  # slow to import, and needed only on the first run

    packages = await rattler.solve(
        ["conda-forge"],
        [f"rabbitmq-server {SERIES}.*"],
        gateway=rattler.Gateway(cache_dir=cache / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=cache / "packages", show_progress=True)
