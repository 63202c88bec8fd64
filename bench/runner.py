"""Run one case for several contenders, and describe what it ran on."""

import functools
import os
import platform
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import psutil

from bench.case import Case
from bench.contenders import PRODUCT, Contender
from bench.install import peers_python
from bench.processes import RunFailed, output_of
from bench.report import Entry, Result
from bench.servers import Servers
from bench.trial import Trial


def run_case(
    case: Case, contenders: list[Contender], servers: Servers, runs: int, scale: float, cap: float | None, baseline: str
) -> Iterator[Result]:
    """Yields the result so far each time that every contender has had another run."""
    entries = {contender.name: new_entry(contender) for contender in contenders}
    # Interleaved, so that a slow spell of the machine falls on everyone.
    for run in range(1, runs + 1):
        for contender in contenders:
            entry, began = entries[contender.name], time.monotonic()
            if contender.runs_once and entry["runs"]:
                continue
            try:
                python, limit = python_for(contender), cap or contender.cap
                with servers.empty(contender.server) as server, tempfile.TemporaryDirectory() as folder:
                    entry["versions"] = entry["versions"] or f"{versions(python, contender.packages)}; {server.version}"
                    trial = Trial(case.name, contender, python, server, Path(folder), scale, limit, baseline)
                    figures = case.measure(trial)
            except RunFailed as failure:
                entry["failures"].append(str(failure).splitlines()[0])
                outcome = str(failure)
            except Exception as error:  # a fault in one case must not cost the cases after it
                entry["failures"].append(f"It raised {type(error).__name__}.")
                outcome = traceback.format_exc()
            else:
                entry["runs"].append({name: round(value, 4) for name, value in figures.items()})
                outcome = "; ".join(f"{c.heading} {figures[c.figure]:,.{c.decimals}f}" for c in case.columns)
            took = time.monotonic() - began
            print(f"{case.name} {run}/{runs} {contender.label} ({took:.0f} s): {outcome}", file=sys.stderr)
        today = datetime.now(UTC).date().isoformat()
        yield {"date": today, "machine": machine(), "runs": run, "scale": scale, "contenders": entries}


def new_entry(contender: Contender) -> Entry:
    described = {field: getattr(contender, field) for field in ("label", "group", "durability", "settings")}
    return described | {"versions": "", "runs": [], "failures": []}


def python_for(contender: Contender) -> Path:
    return Path(sys.executable) if contender.group == PRODUCT else peers_python()


@functools.cache
def versions(python: Path, packages: tuple[str, ...]) -> str:
    script = "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]), sep=', ')"
    return output_of([python, "-c", script, *packages], "Reading versions").strip()


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}) shared by all processes, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
