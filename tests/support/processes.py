"""Real inturn processes that a test can read, signal and kill. None outlives the process that started it."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.signals import PATIENCE

ROOT = Path(__file__).parents[2]
# Kills its process group once the pipe from the test closes, which happens even if the test is killed.
_REAPER = 'trap "" HUP INT TERM; read -r _; kill -s KILL -- "-$0" 2>/dev/null'


def flags(options):
    """`{"lease": "2s", "log_level": "debug"}` as command-line arguments."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


class Process:
    """`python ARGS`, as a context manager. Its methods block, so an async test uses `asyncio.to_thread`.

    `.lines` has each line of its stdout and stderr as a dict. A line that is not JSON is `{"text": line}`.
    """

    def __init__(self, *args, env=None, cwd=ROOT, log_file=None):
        self.lines = []
        self._changed = threading.Condition()
        self._output_ended = False
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("INTURN_")}
        search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        given = {name: str(value) for name, value in (env or {}).items()}
        self.popen = subprocess.Popen(
            [sys.executable, "-u", *map(str, args)],
            env=inherited | {"PYTHONPATH": search_path} | given,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        self.pid = self.popen.pid
        self._reaper = subprocess.Popen(["sh", "-c", _REAPER, str(self.pid)], stdin=subprocess.PIPE, process_group=0)
        self._reader = threading.Thread(target=self._read, args=(log_file,), name=f"read-{self.pid}", daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def alive(self):
        return self.popen.poll() is None

    @property
    def output(self):
        return "\n".join(line["text"] if line.keys() == {"text"} else json.dumps(line) for line in self.lines)

    def events(self, event, **fields):
        """The log lines so far of this event that have these fields."""
        wanted = {"event": event, **fields}.items()
        return [line for line in self.lines if all(line.get(name) == value for name, value in wanted)]

    def wait_for(self, event, *, count=1, patience=PATIENCE, **fields):
        """The `count`th log line of this event, whether it came before or comes now."""
        found = self.wait_until(lambda: self.events(event, **fields)[count - 1 :], f"{event} {fields}", patience)
        return found[0]

    def wait_until(self, check, what="what the test awaited", patience=PATIENCE):
        """The first truthy value of `check()`, which is tried after each line of output."""
        with self._changed:
            self._changed.wait_for(lambda: check() or self._output_ended, patience)
            value = check()
        assert value, f"Process {self.pid} never logged {what}. Its last output:\n{self.output[-4000:]}"
        return value

    def wait(self, patience=PATIENCE):
        """Wait for it to exit and for its last output. Returns the exit code, which is -9 after a kill."""
        code = self.popen.wait(patience)
        self._reaper.communicate()
        self._reader.join(patience)
        return code

    def send(self, number):
        self.popen.send_signal(number)

    def terminate(self):
        """SIGTERM, without waiting."""
        self.send(signal.SIGTERM)

    def stop(self):
        """SIGTERM, then wait. Returns the exit code."""
        self.terminate()
        return self.wait()

    def kill(self):
        """`kill -9`. It is gone when this returns."""
        self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.send(signal.SIGSTOP)

    def thaw(self):
        self.send(signal.SIGCONT)

    def close(self):
        self.kill()
        with suppress(OSError):
            self.popen.stdin.close()
        self.wait()

    def _read(self, log_file):
        with self.popen.stdout as output, Path(log_file or os.devnull).open("ab", buffering=0) as copy:
            for raw in output:
                copy.write(raw)
                with self._changed:
                    self.lines.append(_parse(raw.decode(errors="replace").rstrip()))
                    self._changed.notify_all()
        with self._changed:
            self._output_ended = True
            self._changed.notify_all()


def _parse(text):
    with suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {"text": text}


class Processes:
    """Starts processes, and kills those that are left when it closes."""

    def __init__(self):
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.close()

    def python(self, *args, **how):
        """`python ARGS`. Takes `env` (added to the environment), `cwd` and `log_file`."""
        self.started.append(process := Process(*args, **how))
        return process

    def inturn(self, *args, **how):
        return self.python("-m", "inturn", *args, **how)

    def worker(self, app, url, *, env=None, cwd=ROOT, wait=True, **options):
        """`inturn worker APP`, with options such as `lease="2s"`. By default it waits for `worker_started`."""
        process = self.inturn("worker", app, *flags(options), env={"INTURN_URL": url, **(env or {})}, cwd=cwd)
        if wait:
            process.wait_for("worker_started")
        return process


@pytest.fixture
def processes():
    """Name it after `app_name`, so that the processes end before their queues are deleted."""
    with Processes() as started:
        yield started
        for process in started.started:
            # pytest shows this only for a test that failed.
            print(f"--- process {process.pid}: {' '.join(process.popen.args[2:])}\n{process.output[-6000:]}")
