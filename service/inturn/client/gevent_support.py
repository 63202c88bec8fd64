"""`SyncClient`'s event loop in a process that gevent has patched.

A patched thread is a greenlet, and an event loop in it would count as running in every other greenlet, where Django
then refuses to query. So the loop gets a thread of the operating system's, and no patched lock is shared with that.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from gevent import get_hub, monkey, spawn
from gevent.event import Event
from gevent.selectors import GeventSelector

R = TypeVar("R")

_start_thread = monkey.get_original("_thread", "start_new_thread")
_new_lock = monkey.get_original("_thread", "allocate_lock")

_lock = _new_lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """For looking up host names. A thread pool would be greenlets too, which the process's exit tries to join."""
        future: Future[Any] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(func(*args))
                except Exception as error:
                    future.set_exception(error)

        spawn(work)
        return asyncio.wrap_future(future, loop=self)


def wait_for(coroutine: Coroutine[Any, Any, R], thread_name: str) -> R:
    """Other greenlets run meanwhile. If this one is killed or times out, the coroutine is cancelled."""
    loop, done = _background_loop(thread_name), Event()
    # The one kind of gevent watcher that another thread may trigger.
    wake = get_hub().loop.async_()
    wake.start(done.set)
    tasks: list[asyncio.Task[R]] = []
    closing, is_waiting = _new_lock(), True

    def notify(_: object) -> None:
        with closing:
            if is_waiting:
                wake.send()

    def start() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(notify)

    loop.call_soon_threadsafe(start)
    try:
        done.wait()
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        raise
    finally:
        with closing:
            is_waiting = False
            wake.close()
    return tasks[0].result()


def _background_loop(thread_name: str) -> asyncio.AbstractEventLoop:
    pid = os.getpid()

    def run() -> None:
        try:
            threading.current_thread().name = thread_name
            # Made here, as its selector and sockets belong to the thread that makes them.
            loop = _loops[pid] = _Loop(GeventSelector())
        finally:
            started.release()
        loop.run_forever()

    with _lock:
        if pid not in _loops:
            started = _new_lock()
            started.acquire()
            _start_thread(run, ())
            started.acquire()
        return _loops[pid]
