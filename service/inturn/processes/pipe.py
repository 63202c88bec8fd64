"""The pipe between the engine and a runner process.

A message is a call: the name of a method of the other side, and its arguments. All the calls of one pass of the event
loop travel as one frame. Both ends are the same program and nothing else can reach the pipe, so frames are pickled.
"""

import asyncio
import pickle
import struct
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, fields, replace
from itertools import islice
from operator import attrgetter
from typing import Any

from inturn.machine import Launch
from inturn.wire.internal import Finish, Report
from inturn.wire.submission import Job

Call = tuple[str, tuple[Any, ...]]
Packed = tuple[Any, ...]

_LENGTH = struct.Struct("!Q")
_LONG_HISTORY = 20


@dataclass(frozen=True, slots=True)
class RunnerSpec:
    """What a runner process is told when it starts, as JSON in its one argument."""

    app: str
    """As the command line names it."""
    log_level: str
    max_waiting: int
    max_waiting_bytes: int
    is_timing: bool
    pipe: int
    table: int
    python_path: str | None
    """The PYTHONPATH for the processes that users' code starts."""


class Pipe(asyncio.Protocol):
    def __init__(self, on_calls: Callable[[list[Call]], None], on_closed: Callable[[], None]) -> None:
        self.is_closed = False
        self._on_calls = on_calls
        self._on_closed = on_closed
        self._call_soon = asyncio.get_running_loop().call_soon
        # A flush must not pass for the code of the job that made the first call.
        self._context = Context()
        self._transport: Any = None
        self._unsent: list[Call] = []
        self._received = bytearray()

    def call(self, method: str, *arguments: Any) -> None:
        if not self._unsent:
            self._call_soon(self.flush, context=self._context)
        self._unsent.append((method, arguments))

    def flush(self) -> None:
        if self._unsent and self._transport:
            calls, self._unsent = self._unsent, []
            if not self._transport.is_closing():
                try:
                    frame = pickle.dumps(calls, pickle.HIGHEST_PROTOCOL)
                    self._transport.write(_LENGTH.pack(len(frame)) + frame)
                except Exception:
                    # With these calls lost, their runs would hang for ever. The end of the runner hands them back.
                    self.close()
                    raise

    async def drain(self) -> None:
        self.flush()
        while not self.is_closed and self._transport.get_write_buffer_size():
            await asyncio.sleep(0.005)

    def close(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self.flush()

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while len(received) >= _LENGTH.size and len(received) >= (
            end := _LENGTH.size + _LENGTH.unpack_from(received)[0]
        ):
            calls = pickle.loads(received[_LENGTH.size : end])
            del received[:end]
            self._on_calls(calls)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_closed = True
        self._on_closed()


# Every job has a launch and a report. As plain tuples they are pickled several times faster than as objects.


def _values_of(kind: Any) -> Callable[[Any], Packed]:
    return attrgetter(*(field.name for field in fields(kind)))


_launch_values, _report_values, _finish_values = _values_of(Launch), _values_of(Report), _values_of(Finish)
_JOB = [field.name for field in fields(Launch)].index("job")
_FINISH = [field.name for field in fields(Report)].index("finish")


def pack_launch(launch: Launch, signals_known: int | None = None) -> list[Any]:
    # Otherwise each wake-up of a polling loop, or of a parent of many children, would carry its whole history.
    if signals_known is not None and len(launch.records) + len(launch.signals) > _LONG_HISTORY:
        latest = [*islice(reversed(launch.signals.items()), max(len(launch.signals) - signals_known, 0))]
        launch = replace(launch, records={}, signals=dict(reversed(latest)), is_short=True)
    values = list(_launch_values(launch))
    values[_JOB] = tuple(launch.job)
    return values


def unpack_launch(values: list[Any]) -> Launch:
    values[_JOB] = tuple.__new__(Job, values[_JOB])
    return Launch(*values)


def pack_report(report: Report) -> list[Any]:
    values = list(_report_values(report))
    if report.finish:
        values[_FINISH] = _finish_values(report.finish)
    return values


def unpack_report(values: list[Any]) -> Report:
    if values[_FINISH]:
        values[_FINISH] = Finish(*values[_FINISH])
    return Report(*values)
