"""Limits on a connection, so that silent and slow callers cannot keep a real one out."""

import asyncio
import resource
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from inturn.http.joined_writes import JoinedWrites

MAX_HEAD = 64 * 1024
HEAD_SECONDS = 10.0
# Each piece of a body adds the time that it would take at the least rate.
BODY_SECONDS, LEAST_BYTES_A_SECOND = 20.0, 16_384
# Longer than load balancers keep an idle connection, or they would send requests into one that is closing.
KEEP_ALIVE_SECONDS = 75
_SWEEP_SECONDS = 0.5


class Deadlines:
    """The connections on which it is the caller's turn, longest waiting first. A timer for each would cost more."""

    def __init__(self) -> None:
        self.by_connection: dict[BoundedProtocol, float] = {}
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # The other files are for the broker, for the app, and for connections that have only just been accepted.
        self._most_connections = 100_000 if files == resource.RLIM_INFINITY else files * 3 // 4

    def make_room(self, connections: int) -> None:
        if connections > self._most_connections and self.by_connection:
            self._close(next(iter(self.by_connection)))

    async def enforce(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = asyncio.get_running_loop().time()
            for connection in [each for each, deadline in self.by_connection.items() if deadline < now]:
                self._close(connection)

    def _close(self, connection: "BoundedProtocol") -> None:
        del self.by_connection[connection]
        # A close would wait for the caller to read what has been written.
        connection.transport.abort()


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn waits for a request for ever, and httptools collects a URL and headers of any size."""

    _collected = 0
    _is_receiving = False

    def __init__(self, deadlines: Deadlines, **options: Any) -> None:
        super().__init__(**options)
        self._deadlines = deadlines
        self._due = deadlines.by_connection

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, JoinedWrites(transport, self.loop))
        self._deadlines.make_room(len(self.connections))
        self._allow(HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._due.pop(self, None)

    def data_received(self, data: bytes) -> None:
        self._collected += len(data)
        super().data_received(data)
        if self._collected > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are larger than the limit of {MAX_HEAD:,} bytes.")

    def on_message_begin(self) -> None:
        self._is_receiving = True
        self._allow(HEAD_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._collected = 0
        self._allow(BODY_SECONDS)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._collected = 0
        # The body of a request that has been refused earns no time.
        if self in self._due and self.cycle and not self.cycle.response_complete:
            self._due[self] = self._due.pop(self) + len(body) / LEAST_BYTES_A_SECOND
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_receiving = False
        super().on_message_complete()
        self._settle()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._settle()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._allow(BODY_SECONDS + self.transport.get_write_buffer_size() / LEAST_BYTES_A_SECOND)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._settle()

    def _settle(self) -> None:
        if self._is_receiving or self.flow.write_paused:
            return
        if self.cycle is None or self.cycle.response_complete:
            self._allow(KEEP_ALIVE_SECONDS + HEAD_SECONDS)
        else:
            self._due.pop(self, None)

    def _allow(self, seconds: float) -> None:
        self._due.pop(self, None)
        self._due[self] = self.loop.time() + seconds
