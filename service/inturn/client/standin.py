"""Lets a `TestApp` take the broker's place for every client in the process.

It has to be the whole process: a thread that a step starts inherits nothing by which it could be told apart.
"""

import threading
from contextvars import ContextVar
from typing import Protocol
from weakref import WeakKeyDictionary

from inturn.client.line import Line
from inturn.wire.times import wall_clock
from inturn_topology import Names


class StandIn(Protocol):
    running_in: threading.Thread | None
    """The thread that is running its worker just now."""

    def clock(self) -> int: ...

    def line(self, client: object, url: str | None, names: Names, timeout: float) -> Line:
        """The client's line for the running event loop."""

    def take_line(self, client: object) -> Line | None: ...


open_stand_ins: list[StandIn] = []
# A thread that outlives the test whose jobs started it must not find the real broker afterwards.
started_under: WeakKeyDictionary[threading.Thread, StandIn] = WeakKeyDictionary()
# The thread of SyncClient's event loop, and the thread that it is making this call for.
on_behalf: ContextVar[tuple[threading.Thread, threading.Thread] | None] = ContextVar("on_behalf", default=None)


def calling_thread() -> threading.Thread:
    thread, threads = threading.current_thread(), on_behalf.get()
    return threads[1] if threads and threads[0] is thread else thread


def current_stand_in() -> StandIn | None:
    if not open_stand_ins and not started_under:
        return None
    thread = calling_thread()
    parent = started_under.get(thread)

    def claim(each: StandIn) -> tuple[bool, ...]:
        return each.running_in is thread, each is parent, each.running_in is not None

    return max(open_stand_ins[::-1], key=claim, default=parent)


def client_clock() -> int:
    stand_in = current_stand_in()
    return stand_in.clock() if stand_in else wall_clock()
