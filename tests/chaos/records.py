"""One append-only file that every process of an experiment writes to.

The kernel puts appends in one order and keeps them through `kill -9`, so the file says what came
before what without comparing clocks.
"""

import os
import time
from pathlib import Path

import orjson


def now():
    return time.time_ns() // 1_000_000


class Recorder:
    def __init__(self, path):
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def __call__(self, *record):
        # A kill can tear a write. The leading newline keeps that from spoiling the next record.
        os.write(self._file, b"\n" + orjson.dumps(record) + b"\n")

    def close(self):
        os.close(self._file)


class Reader:
    """Each `read` gives the records added since the last."""

    def __init__(self, path):
        self._path = Path(path)
        self._offset = 0

    def read(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                if line != b"\n":
                    try:
                        yield orjson.loads(line)
                    except orjson.JSONDecodeError:
                        yield ["torn"]
