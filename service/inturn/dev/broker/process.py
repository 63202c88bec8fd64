"""Loopback ports, and child processes that never outlive this one."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from inturn.dev.broker.errors import EmbeddedBrokerError

LOOPBACK = "127.0.0.1"
START_TIMEOUT = 150  # a boot takes under 10 s, but many times that on a machine busy with others
LOG_TAIL_LINES = 30


class Port:
    """A free loopback port, the preferred one if possible."""

    def __init__(self, preferred: int = 0) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((LOOPBACK, preferred))
        except OSError:
            self._socket.bind((LOOPBACK, 0))
        self.number: int = self._socket.getsockname()[1]
        # Linux lets a server listen beside our idle socket, and meanwhile hands the port to nobody else.
        if sys.platform != "linux":
            self.release()

    def release(self) -> None:
        self._socket.close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


class SupervisedProcess:
    """A server under a supervisor, in a session of its own so that Ctrl-C in the terminal does not reach it."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        log: Path,
        scratch: Path | None = None,
        hold: Sequence[int] = (),
    ) -> None:
        """If this process dies first, `scratch` is removed. The supervisor holds the descriptors in `hold`."""
        self._name = Path(command[0]).name
        self._log = log
        supervisor = Path(__file__).with_name("supervisor.py")
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", supervisor, str(os.getpid()), scratch or "", *command],
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=output,
                pass_fds=hold,
                umask=0o077,
                start_new_session=True,
            )
        assert self._supervisor.stdout
        with self._supervisor.stdout as report:
            pid = report.readline()
        if not pid:
            self._supervisor.wait()
            raise self._failure("could not be run")
        self.pid = int(pid)

    @property
    def running(self) -> bool:
        return self._supervisor.poll() is None

    def wait_for_port(self, port: int) -> None:
        self.wait_until(lambda: is_listening(port))

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while self.running:
            if ready():
                return
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {START_TIMEOUT} s")
            time.sleep(0.05)
        raise self._failure("exited while starting")

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGUSR1)

    def _end(self, request: signal.Signals) -> None:
        self._supervisor.send_signal(request)
        if self._supervisor.wait() != 0:
            # The supervisor itself was killed, and may have left the server running.
            with suppress(ProcessLookupError):
                os.killpg(self._supervisor.pid, signal.SIGKILL)

    def _failure(self, what: str) -> EmbeddedBrokerError:
        output = self._log.read_bytes()[self._log_start :].decode(errors="replace")
        # After the cause, Erlang prints pages on how the failure spread through its supervisors.
        output = re.split(r"(?m)^.* supervisor: \{", output, maxsplit=1)[0]
        lines = [line for line in output.splitlines() if line.strip()]
        return EmbeddedBrokerError("\n".join([f"{self._name} {what}. Its log ends:", *lines[-LOG_TAIL_LINES:]]))


def start_epmd(prefix: Path, port: int, log: Path) -> SupervisedProcess:
    """Start a private Erlang port mapper. The one Erlang would start is public, and never exits."""
    epmd = SupervisedProcess([prefix / "bin/epmd", "-address", LOOPBACK, "-port", str(port)], env={}, log=log)
    try:
        epmd.wait_for_port(port)
    except BaseException:
        epmd.kill()
        raise
    return epmd
