from contextlib import AbstractAsyncContextManager
from typing import Protocol

from aio_pika.abc import AbstractChannel


class Connection(Protocol):
    """All that declaring and verifying need of a connection. One of aio-pika's will do."""

    def channel(self, *, publisher_confirms: bool) -> AbstractAsyncContextManager[AbstractChannel]: ...
