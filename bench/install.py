"""Install the peers and their servers, apart from the product."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler

from bench.processes import output_of

HERE = Path(__file__).parent
PEERS = HERE / ".peers"


def peers_python() -> Path:
    """The interpreter of the peers' environment, which is rebuilt when requirements.txt changes."""
    python, wanted, installed = PEERS / "bin/python", HERE / "requirements.txt", PEERS / "requirements.txt"
    if python.exists() and installed.exists() and installed.read_text() == wanted.read_text():
        return python
    print("Installing the peers", file=sys.stderr)
    shutil.rmtree(PEERS, ignore_errors=True)
    if uv := shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])):
        output_of([uv, "venv", "--python", sys.executable, PEERS], "Creating the peers' environment")
        output_of([uv, "pip", "install", "--python", python, "-r", wanted], "Installing the peers")
    else:
        output_of([sys.executable, "-m", "venv", PEERS], "Creating the peers' environment")
        output_of([python, "-m", "pip", "install", "-r", wanted], "Installing the peers")
    shutil.copy(wanted, installed)
    return python


def conda_package(name: str, version: str, prefix: Path) -> str:
    """Link a conda-forge package into `prefix`, downloading it only once. Return its exact version."""

    async def install() -> str:
        records = await rattler.solve(
            ["conda-forge"], [f"{name} {version}"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
        return next(str(record.version) for record in records if record.name.normalized == name)

    return asyncio.run(install())
