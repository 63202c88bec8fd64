"""structlog's logger for a client's code, which seldom logs. Importing structlog is a fifth of a short command."""

import sys
from collections.abc import Callable
from typing import Any


def import_structlog_without_rich() -> None:
    """It loads rich if it can, for tracebacks of a kind that inturn never prints. That would add 4 MB to a process."""
    hides_rich = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
    import structlog  # noqa: F401

    if hides_rich:
        del sys.modules["rich"]


class _LazyLog:
    def __init__(self) -> None:
        self._configure: Callable[[], None] | None = None

    def configure_later(self, configure: Callable[[], None]) -> None:
        self._configure = configure

    def configure_now(self) -> None:
        configure, self._configure = self._configure, None
        if configure:
            import_structlog_without_rich()
            configure()

    def __getattr__(self, method: str) -> Any:
        self.configure_now()
        import structlog

        return getattr(structlog.get_logger(), method)


log = _LazyLog()
