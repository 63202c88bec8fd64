"""The name under which an operator's requests go into the archive's record of actions."""

from contextvars import ContextVar

BY_HEADER = "x-inturn-by"
MAX_BY_CHARS = 200

acting_as: ContextVar[str | None] = ContextVar("inturn_acting_as", default=None)


def by_header() -> dict[str, str]:
    return {BY_HEADER: by[:MAX_BY_CHARS]} if (by := acting_as.get()) else {}
