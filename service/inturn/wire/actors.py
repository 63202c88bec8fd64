"""Who submits a job or makes a request, for status and the archive.

A token's name stands alone, and the API has checked it. Any other is what its sender says of itself, and comes after
a word and a space, which no token's name has: "user ann" on the command line, and "client ann" from a program.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from inturn.wire.errors import InvalidRequest

BY_HEADER = "x-inturn-by"
MAX_BY_CHARS = 200
MAX_SUBMITTER = 63

acting_as: ContextVar[str | None] = ContextVar("inturn_acting_as", default=None)


@contextmanager
def on_behalf_of(name: str) -> Iterator[None]:
    """What clients submit and do inside the block is recorded as by "client NAME". A long name is cut."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidRequest("on_behalf_of takes a name as one line of text, such as a user's or a service's.", "name")
    before = acting_as.set(f"client {name.strip()}")
    try:
        yield
    finally:
        acting_as.reset(before)


def by_header() -> dict[str, str]:
    return {BY_HEADER: by[:MAX_BY_CHARS]} if (by := acting_as.get()) else {}


def submitter_field() -> dict[str, str]:
    return {"submitter": by[:MAX_SUBMITTER]} if (by := acting_as.get()) else {}


def is_a_token(submitter: str | None) -> bool:
    return bool(submitter and " " not in submitter)
