"""The socket under an aio-pika connection, shared with the channels that carry messages."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from aiormq import TransportFactory
from yarl import URL

from inturn.broker import frames, internals


class FrameReader(Protocol):
    def take_deliveries(self, data: bytes, at: int) -> int:
        """Consume the whole deliveries that start here, if any do, and return the offset after them."""

    def take(self, kind: int, data: bytes, start: int, end: int) -> bool:
        """Consume a frame's payload, or leave the frame to aio-pika."""

    def dispatch(self) -> None:
        """All the frames of one read have been offered."""


class Socket(asyncio.StreamReaderProtocol, TransportFactory):
    def __init__(self, on_blocked: Callable[[], None], on_closed: Callable[[], None]) -> None:
        self._reader = asyncio.StreamReader()
        super().__init__(self._reader)
        self.readers: dict[int, FrameReader] = {}
        self.blocked: str | None = None
        self.closed_by_broker: frames.Close | None = None
        self._on_blocked = on_blocked
        self._on_closed = on_closed
        self._events = asyncio.get_running_loop()
        self._socket: asyncio.Transport | None = None
        self._incomplete = b""
        self._unsent: list[bytes] = []
        self._passed_on_at = 0.0

    async def create(self, url: URL, **options: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        tls = await internals.tls_context(options) if url.scheme == "amqps" else None
        self._socket, _ = await self._events.create_connection(lambda: self, url.host or "", url.port or 0, ssl=tls)
        return self._reader, asyncio.StreamWriter(self._socket, self, self._reader, self._events)

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    def write(self, pieces: list[bytes]) -> None:
        """Everything written in one pass of the event loop leaves in one system call."""
        if not self._unsent:
            self._events.call_soon(self.flush)
        self._unsent += pieces

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and self._socket and not self._socket.is_closing():
            self._socket.write(b"".join(unsent))

    def abort(self) -> None:
        if self._socket:
            self._socket.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._socket = None
        super().connection_lost(exc)
        self._on_closed()

    def eof_received(self) -> bool:
        super().eof_received()
        return False

    def data_received(self, data: bytes) -> None:
        data = self._incomplete + data
        readers, frame_start = self.readers, frames.FRAME_START.unpack_from
        at, size, touched, others = 0, len(data), {}, []
        while size - at >= frames.FRAME_OVERHEAD:
            kind, channel, length = frame_start(data, at)
            end = at + length + frames.FRAME_OVERHEAD
            if end > size:
                break
            reader = readers.get(channel)
            if reader and kind == frames.METHOD and (after := reader.take_deliveries(data, at)) > at:
                touched[channel], end = reader, after
            elif reader and reader.take(kind, data, at + 7, end - 1):
                touched[channel] = reader
            else:
                others.append(data[at:end])
                if channel == 0 and kind == frames.METHOD:
                    self._note_connection_method(data, at + 7)
            at = end
        self._incomplete = data[at:]

        # The broker sends no heartbeats while it sends messages, and aio-pika sees none of those.
        now = self._events.time()
        if others or (touched and now - self._passed_on_at > 0.5):
            self._passed_on_at = now
            super().data_received(b"".join(others) or frames.HEARTBEAT)
        for reader in touched.values():
            reader.dispatch()

    def _note_connection_method(self, data: bytes, start: int) -> None:
        (method,) = frames.METHOD_ID.unpack_from(data, start)
        if method == frames.CONNECTION_CLOSE:
            self.closed_by_broker = frames.read_close(data, start + 4)
        elif method in (frames.BLOCKED, frames.UNBLOCKED):
            is_blocked = method == frames.BLOCKED
            self.blocked = frames.short_string(data, start + 4)[0].decode(errors="replace") if is_blocked else None
            self._on_blocked()
