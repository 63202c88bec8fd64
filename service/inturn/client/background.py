"""The one event loop on which a process's `SyncClient`s do their work, and waiting for it from elsewhere."""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable
from typing import Any, TypeVar

from inturn.client.override import on_behalf
from inturn.wire.actors import acting_as

R = TypeVar("R")

_THREAD_NAME = "inturn-client"

_lock = threading.Lock()
# By process id, since a forked child inherits the loop but not its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def wait_for(awaitable: Awaitable[R]) -> R:
    caller, actor = threading.current_thread(), acting_as.get()

    async def wait() -> R:
        on_behalf.set((threading.current_thread(), caller))
        acting_as.set(actor)
        return await awaitable

    monkey: Any = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_anything_patched():
        from inturn.client import gevent_support

        return gevent_support.wait_for(wait(), _THREAD_NAME)
    future = asyncio.run_coroutine_threadsafe(wait(), _background_loop())
    try:
        return future.result()
    finally:
        future.cancel()


def _background_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
        return _loops[os.getpid()]
