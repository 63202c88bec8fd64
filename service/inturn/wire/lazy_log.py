"""structlog's logger for a client's code, which seldom logs. Importing structlog is a fifth of a short command."""

from collections.abc import Callable
from typing import Any


class _LazyLog:
    def __init__(self) -> None:
        self._configure: Callable[[], None] | None = None

    def configure_later(self, configure: Callable[[], None]) -> None:
        self._configure = configure

    def configure_now(self) -> None:
        configure, self._configure = self._configure, None
        if configure:
            configure()

    def __getattr__(self, method: str) -> Any:
        import structlog

        self.configure_now()
        return getattr(structlog.get_logger(), method)


log = _LazyLog()
