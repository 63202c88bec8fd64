"""Lets a `TestApp` take the broker's place for every client in the process.

It has to be the whole process: a thread that a step starts inherits nothing by which it could be told apart.
"""

import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol
from weakref import WeakKeyDictionary

from inturn.client.transport import Transport
from inturn.wire.times import wall_clock
from inturn_topology import Names

if TYPE_CHECKING:
    from inturn.history.search import Archive


class BrokerOverride(Protocol):
    running_in: threading.Thread | None
    """The thread that is running its worker just now."""

    def clock(self) -> int: ...

    def transport(self, client: object, url: str | None, names: Names, timeout: float) -> Transport:
        """The client's transport for the running event loop."""

    def archive(self, app: str) -> "Archive": ...

    def take_transport(self, client: object) -> Transport | None: ...


open_overrides: list[BrokerOverride] = []
# A thread that outlives the test whose jobs started it must not find the real broker afterwards.
started_under: WeakKeyDictionary[threading.Thread, BrokerOverride] = WeakKeyDictionary()
# The thread of SyncClient's event loop, and the thread that it is making this call for.
on_behalf: ContextVar[tuple[threading.Thread, threading.Thread] | None] = ContextVar("on_behalf", default=None)


def calling_thread() -> threading.Thread:
    thread, threads = threading.current_thread(), on_behalf.get()
    return threads[1] if threads and threads[0] is thread else thread


def current_override() -> BrokerOverride | None:
    if not open_overrides and not started_under:
        return None
    thread = calling_thread()
    parent = started_under.get(thread)

    def claim(each: BrokerOverride) -> tuple[bool, ...]:
        return each.running_in is thread, each is parent, each.running_in is not None

    return max(open_overrides[::-1], key=claim, default=parent)


def client_clock() -> int:
    override = current_override()
    return override.clock() if override else wall_clock()
