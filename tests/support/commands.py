"""Running `inturn` commands: in the test's own process where that will do, else as a real one."""

import asyncio
import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from inturn import cli

ROOT = Path(__file__).parents[2]
PATIENCE = 150


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def run(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = cli.run([str(word) for word in words])
    return Ran(code, out.getvalue(), err.getvalue())


async def run_beside(*words):
    """Run a command while this event loop's workers go on."""
    return await asyncio.to_thread(run, *words)


def isolate(monkeypatch, folder):
    """Hide the developer's own settings and any `inturn dev` of theirs."""
    for name in ("URL", "APP", "MANAGEMENT_URL", "TOKEN", "PUBLIC_URL", "SIGNING_KEY", "LOG_LEVEL", "HISTORY_URL"):
        monkeypatch.delenv(f"INTURN_{name}", raising=False)
    monkeypatch.setenv("INTURN_DEV_DIR", str(folder / "dev"))
    monkeypatch.setattr(sys, "path", list(sys.path))


class Process:
    """`python -m inturn ...` as a terminal's foreground job, with its output in a file."""

    def __init__(self, log, *words, cwd=ROOT, stderr=subprocess.STDOUT):
        self._log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", "inturn", *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=stderr,
                cwd=cwd,
                start_new_session=True,
                # A shell that runs the tests in the background has Ctrl-C ignored, and that is inherited.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.wait()

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while True:
            has_ended = self.popen.poll() is not None
            if text in self.output:
                return
            assert not has_ended and time.monotonic() < deadline, self.output
            time.sleep(0.05)

    def descendants(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def ctrl_c(self):
        os.killpg(self.popen.pid, signal.SIGINT)
        return self.wait()

    def wait(self):
        return self.popen.wait(PATIENCE)


def survivors(processes):
    """Those that are still there after a while. The broker's small helpers end just after the broker does."""
    deadline = time.monotonic() + 30
    while (alive := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
