"""Runs one command for as long as the process that asked for it lives.

A process that dies by SIGKILL cannot clean up, so this small program does it instead. It runs as a
script with the standard library only, and prints the command's process id.

SIGTERM stops the command politely and SIGUSR1 kills it. If the parent goes away, the command is
stopped and the scratch folder, if any, is removed.
"""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

STOP_TIMEOUT = 30
POLL_INTERVAL = 0.1
# macOS starts programs with 256, which a few apps' queues use up.
OPEN_FILES = 10_240


def supervise(parent: int, scratch: str, command: list[str]) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))

    child = subprocess.Popen(command, stdout=sys.stderr)
    deadline = float("inf")

    def stop(*_: object) -> None:
        nonlocal deadline
        if deadline == float("inf"):
            deadline = time.monotonic() + STOP_TIMEOUT
            child.terminate()
            child.send_signal(signal.SIGCONT)  # it may have been frozen

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGUSR1, lambda *_: child.kill())
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), b"%d\n" % child.pid)

    while child.poll() is None:
        orphaned = os.getppid() != parent
        if (orphaned and scratch) or time.monotonic() > deadline:
            child.kill()
        elif orphaned:
            stop()
        time.sleep(POLL_INTERVAL)
    if scratch and os.getppid() != parent:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    supervise(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
