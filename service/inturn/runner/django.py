"""Looks after Django's database connections, which Django itself does only around a request."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

_CHECK_EVERY_SECONDS = 1.0


def call_in_thread(code: Callable[[], Any]) -> Any:
    """As around a request, this thread's connections are closed if they are broken or older than CONN_MAX_AGE."""
    _close_old_connections()
    try:
        return code()
    finally:
        _close_old_connections()


def _close_old_connections() -> None:
    if _uses_django():
        # Django forgets a connection that fails to close, and that must not undo the work of the code that used it.
        with suppress(sys.modules["django.db"].Error):
            sys.modules["django.db"].close_old_connections()


def _uses_django() -> bool:
    """A library may import it in a program that has no settings for it, and another thread may be importing it now."""
    is_imported = hasattr(sys.modules.get("django.db"), "close_old_connections")
    return is_imported and sys.modules["django.conf"].settings.configured


class _AsyncQueries:
    """Django runs the queries of all async code in one thread, which keeps its connections for good."""

    def __init__(self) -> None:
        self._checking: Future[None] | None = None
        self._checked_at = 0.0

    def check_connections(self, is_retry: bool) -> None:
        """Call it before async code starts. The check is then ahead of that code's queries in the thread's queue."""
        if "django.db" not in sys.modules or not _uses_django() or (self._checking and not self._checking.done()):
            return
        now = time.monotonic()
        if is_retry or now - self._checked_at >= _CHECK_EVERY_SECONDS:
            self._checked_at = now
            thread = sys.modules["asgiref.sync"].SyncToAsync.single_thread_executor
            # If the system has no thread to spare there has been no query either.
            with suppress(RuntimeError):
                self._checking = thread.submit(_close_broken_connections)


def _close_broken_connections() -> None:
    """A working one stays open whatever its age, as another job may be reading from a cursor on it."""
    for connection in sys.modules["django.db"].connections.all(initialized_only=True):
        if connection.connection is not None and not connection.in_atomic_block and not connection.is_usable():
            connection.close()


check_async_connections = _AsyncQueries().check_connections
