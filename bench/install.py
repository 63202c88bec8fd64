"""Install the peers and their servers, apart from the product."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler

from bench.processes import RunFailed, output_of

HERE = Path(__file__).parent
PEERS = HERE / ".peers"
RESTATE_VERSION = "1.8.1"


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


def restate_server() -> Path:
    """The program in its makers' npm package. No install script runs, since one of them reports the download."""
    prefix = PEERS / f"restate-{RESTATE_VERSION}"
    pattern = "node_modules/@restatedev/restate-server-*/bin/restate-server"
    if not any(prefix.glob(pattern)):
        if not (npm := shutil.which("npm")):
            raise RunFailed("Restate's server is installed with npm. Install Node.js, or leave it out of --contenders.")
        prefix.mkdir(parents=True, exist_ok=True)
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier"]
        package = f"@restatedev/restate-server@{RESTATE_VERSION}"
        output_of([npm, "install", "--prefix", prefix, *flags, package], "Installing Restate")
    if not (program := next(prefix.glob(pattern), None)):
        raise RunFailed("Restate has no server for this platform. Leave it out of --contenders.")
    return program


def conda_package(name: str, version: str, prefix: Path) -> str:
    """Link a conda-forge package into `prefix`, downloading it only once. Return its exact version."""

    async def install() -> str:
        records = await rattler.solve(
            ["conda-forge"], [f"{name} {version}"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
        return next(str(record.version) for record in records if record.name.normalized == name)

    return asyncio.run(install())
