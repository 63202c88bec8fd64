"""Logging for a process that inturn runs: readable on a terminal, JSON anywhere else."""

import logging
import sys
from functools import partial
from typing import Any, Literal

import orjson
import structlog
from structlog.typing import EventDict, Processor

from inturn.app.context import running_job
from inturn.app.secret_values import without_secrets

Level = Literal["debug", "info", "warning", "error"]


def configure_logging(level: Level = "info") -> None:
    """Covers the standard library's loggers too, so that a JSON log holds nothing but JSON."""
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        _name_the_job,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        if sys.stderr.isatty()
        else structlog.processors.TimeStamper("iso"),
    ]
    # Plain tracebacks: the richer kinds print local variables, which may be secrets.
    rendering: list[Processor] = (
        [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(_to_json)]
    )
    rendering = [partial(_render_without_secrets, rendering)]
    structlog.configure(
        processors=[*shared, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    processors = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=processors))
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    # These log URLs, which may hold secrets, and repeat what inturn says itself.
    for name in ("httpx", "httpcore", "watchfiles"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in ("aiormq", "aio_pika"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _render_without_secrets(rendering: list[Processor], logger: Any, method: str, event: EventDict) -> str:
    given = event.get("exc_info")
    error = sys.exception() if given is True else given[1] if isinstance(given, tuple) else given
    line: Any = event
    for render in rendering:
        line = render(logger, method, line)
    return without_secrets(line, error if isinstance(error, BaseException) else None)


def _name_the_job(_logger: Any, _method: str, event: EventDict) -> EventDict:
    if (context := running_job.get()) and "key" not in event:
        return {"key": context.key, "job": context.job, "id": context.id, **event}
    return event


def _to_json(event: EventDict, **options: Any) -> str:
    try:
        return orjson.dumps(event, default=options["default"], option=orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:
        return orjson.dumps({ascii(name).strip("'"): ascii(value) for name, value in event.items()}).decode()
