"""Connects the clients that users' code opens to the broker in memory, from any thread or event loop."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from inturn.broker import BrokerRefused, Link
from inturn.client.connection import Connection
from inturn.client.override import calling_thread, open_overrides, started_under
from inturn.client.requests import OpenRequest
from inturn.client.transport import Transport
from inturn.testing.archive import MemoryArchive
from inturn.testing.links import Action, MemoryLink
from inturn.testing.queues import MemoryBroker
from inturn.testing.world import Process
from inturn_topology import Names


class RealLoop:
    """An event loop that runs by itself, in a thread of its own."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    @property
    def dead(self) -> bool:
        return self._loop.is_closed()

    def call_soon(self, callback: Action) -> None:
        # Its thread may close it at any moment.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def create_future(self) -> asyncio.Future[Any]:
        return self._loop.create_future()


class _CheckedTransport(Transport):
    check_request: Callable[[], None]

    def open(self, *args: Any, **kwargs: Any) -> OpenRequest:
        self.check_request()
        return super().open(*args, **kwargs)


class MemoryClients:
    """The client package's `BrokerOverride`. `dial` connects a process of the test's world."""

    def __init__(self, broker: MemoryBroker, dial: Callable[[], Awaitable[Link]]) -> None:
        self.running_in: threading.Thread | None = None
        self._broker = broker
        self._dial_process = dial
        self.archive = MemoryArchive(broker).of
        self._test_thread = threading.current_thread()
        self._pid = os.getpid()
        self._transports: dict[tuple[object, asyncio.AbstractEventLoop], Transport] = {}

    def open(self) -> None:
        self._test_thread = threading.current_thread()
        open_overrides.append(self)

    def close(self) -> None:
        with suppress(ValueError):
            open_overrides.remove(self)
        transports, self._transports = self._transports, {}
        for (_, loop), transport in list(transports.items()):
            if loop.is_running():
                RealLoop(loop).call_soon(lambda transport=transport: asyncio.ensure_future(transport.close()))  # type: ignore[misc]

    @contextmanager
    def running(self) -> Iterator[None]:
        """While this thread runs the world."""
        # A TestApp that is used with no `with` block stands in only while it runs.
        is_open = self in open_overrides
        if not is_open:
            open_overrides.append(self)
        self.running_in, before = threading.current_thread(), set(threading.enumerate())
        try:
            yield
        finally:
            self.running_in = None
            for thread in set(threading.enumerate()) - before:
                if thread.name != "inturn-client":
                    started_under.setdefault(thread, self)
            if not is_open:
                open_overrides.remove(self)

    def clock(self) -> int:
        return self._broker.world.clock()

    def transport(self, client: object, url: str | None, names: Names, timeout: float) -> Transport:
        if url:
            raise BrokerRefused(
                f'A client of app "{names.app}" was given a URL, and nothing under a TestApp may reach a real broker. '
                "Leave the URL out: the client then uses the broker in memory here, and INTURN_URL elsewhere."
            )
        if self not in open_overrides:
            raise BrokerRefused("This thread was started under a TestApp that has closed, so it has no broker.")
        if os.getpid() != self._pid:
            raise BrokerRefused("A forked process cannot reach the TestApp's broker, which is in its parent's memory.")
        name = client, asyncio.get_running_loop()
        if name not in self._transports:
            transport = self._transports[name] = _CheckedTransport(names, Connection(self._dial), timeout)
            transport.check_request = self._check_request
        return self._transports[name]

    def take_transport(self, client: object) -> Transport | None:
        return self._transports.pop((client, asyncio.get_running_loop()), None)

    async def _dial(self) -> Link:
        loop = asyncio.get_running_loop()
        return await self._dial_process() if isinstance(loop, Process) else MemoryLink(self._broker, RealLoop(loop))

    def _check_request(self) -> None:
        """The broker confirms a message at any time, but an answer needs the worker to run."""
        if isinstance(asyncio.get_running_loop(), Process):
            return
        if calling_thread() is self.running_in:
            raise BrokerRefused(
                "This SyncClient call waits for the worker's answer while it blocks the worker's event loop. "
                "In async code, await a Client."
            )
        if calling_thread() is self._test_thread:
            raise BrokerRefused(
                "This call waits for a worker's answer, and a TestApp's worker runs only during the TestApp's "
                "own calls. Use those, or give a Client's call to `test.wait`."
            )
