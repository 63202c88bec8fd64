"""A loopback TCP proxy that breaks the network between a client and a broker on request."""

import asyncio
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from inturn.dev.broker.process import LOOPBACK, Port


class Proxy:
    """Connect to `.url` in place of `target_url`.

    It has its own thread and event loop, so it serves sync and async tests and child processes alike.
    Each method has taken effect when it returns.
    """

    def __init__(self, target_url):
        target = urlsplit(target_url)
        self._target = (target.hostname, target.port)
        self._port = Port()
        credentials, at, _ = target.netloc.rpartition("@")
        self.url = target._replace(netloc=f"{credentials}{at}{LOOPBACK}:{self._port.number}").geturl()
        self._server = None
        self._links = set()
        self._upstream_open = asyncio.Event()
        self._downstream_open = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.restore()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def connections(self):
        return len(self._links)

    def drop(self):
        """Cut the open connections, losing what they held back. New ones are still accepted."""
        self._run(self._drop())

    def blackhole(self, *, replies_only=False):
        """Pass nothing on, not even a close, as a pulled cable does. `restore` delivers what was held back.

        With `replies_only` the broker still hears the client, so a publish arrives but is never confirmed.
        """
        self._run(self._blackhole(replies_only))

    def refuse(self):
        """Cut the open connections and refuse new ones, as a stopped broker does."""
        self._run(self._refuse())

    def restore(self):
        """Accept connections and pass bytes on again."""
        self._run(self._restore())

    def close(self):
        if self._loop.is_closed():
            return
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._port.release()

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _drop(self):
        links = list(self._links)
        for link in links:
            link.cancel()
        await asyncio.gather(*links, return_exceptions=True)

    async def _blackhole(self, replies_only):
        self._downstream_open.clear()
        if not replies_only:
            self._upstream_open.clear()

    async def _refuse(self):
        if self._server:
            self._server.close()
            self._server = None
        await self._drop()

    async def _restore(self):
        self._upstream_open.set()
        self._downstream_open.set()
        self._server = self._server or await asyncio.start_server(self._accept, LOOPBACK, self._port.number)

    def _accept(self, reader, writer):
        if self._server is None:  # accepted just as the listener closed
            writer.transport.abort()
            return
        link = asyncio.create_task(self._link(reader, writer))
        self._links.add(link)
        link.add_done_callback(self._links.discard)
        link.add_done_callback(lambda _: writer.transport.abort())

    async def _link(self, from_client, to_client):
        await self._upstream_open.wait()
        try:
            from_broker, to_broker = await asyncio.open_connection(*self._target)
        except OSError:
            return
        try:
            await asyncio.gather(
                self._pump(from_client, to_broker, self._upstream_open),
                self._pump(from_broker, to_client, self._downstream_open),
            )
        finally:
            to_broker.transport.abort()

    async def _pump(self, reader, writer, gate):
        with suppress(OSError):
            while data := await reader.read(65536):
                await gate.wait()
                writer.write(data)
                await writer.drain()
        await gate.wait()
        writer.close()
