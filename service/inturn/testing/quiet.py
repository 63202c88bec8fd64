"""Keeps inturn's log out of a script that uses `TestApp`. Unconfigured, structlog prints every line."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import structlog
from structlog.typing import EventDict

_logger = logging.getLogger("inturn")
_logger.addHandler(logging.NullHandler())


@contextmanager
def quiet() -> Iterator[None]:
    # pytest captures what is printed, and shows it if the test fails.
    under_pytest = "pytest" in sys.modules and "PYTEST_CURRENT_TEST" in os.environ
    # Changed in place, since `configure` would hide whether the program calls it.
    processors = [] if under_pytest or structlog.is_configured() else structlog.get_config()["processors"]
    processors.insert(0, _divert)
    try:
        yield
    finally:
        with suppress(ValueError):
            processors.remove(_divert)


def _divert(_: object, method: str, event: EventDict) -> EventDict:
    """Hand inturn's lines to `logging`, which shows them only if the program has set it up."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _package(frame) == "structlog":
        frame = frame.f_back
    if structlog.is_configured() or frame is None or _package(frame) != "inturn":
        return event
    name, exc_info = event.pop("event", ""), event.pop("exc_info", None)
    level = logging.getLevelNamesMapping().get(method.upper(), logging.ERROR)
    _logger.log(level, "%s %s", name, event, exc_info=exc_info)
    raise structlog.DropEvent


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
