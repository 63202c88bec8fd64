"""Where the archive is, and how much it keeps."""

import os
from dataclasses import dataclass, field
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path
from socket import gethostname
from typing import Self

from pydantic import ByteSize, TypeAdapter

from inturn.wire.errors import InvalidRequest
from inturn.wire.times import to_millis

URL_VARIABLE = "INTURN_HISTORY_URL"
SQLITE = "sqlite:///"
_POSTGRESQL = ("postgresql", "postgres", "postgresql+psycopg")
# A bare number counts as seconds, so "30" for thirty days would empty the archive.
_SHORTEST_RETENTION_MS = 3_600_000


def checked_url(url: str) -> str:
    """In SQLAlchemy's form. The errors leave it out, since it may hold a password."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() in _POSTGRESQL:
        if not find_spec("psycopg"):
            raise InvalidRequest("An archive in PostgreSQL needs its driver. Run `pip install 'inturn[postgres]'`.")
        if rest.partition(":")[2].count("@") > 1:
            # The rest of the password would be taken for the host, and be quoted in errors.
            raise InvalidRequest(f'{URL_VARIABLE} has a second "@". Write the one in the password as %40.')
        return f"postgresql+psycopg://{rest}"
    if scheme.lower() == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return f"{SQLITE}{Path(rest[1:]).expanduser().absolute()}"
    raise InvalidRequest(
        f"{URL_VARIABLE} must be like postgresql://user:password@host/database, sqlite:///relative/path.db or "
        "sqlite:////absolute/path.db."
    )


@dataclass(frozen=True)
class HistorySettings:
    url: str = field(repr=False)
    retention: str = "90d"
    """A duration, or "forever"."""
    buffer: str = "1GB"
    """The most that waits in the broker for the database. It counts when the queue is first declared."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", checked_url(self.url))
        if (millis := self.retention_millis) is not None and millis < _SHORTEST_RETENTION_MS:
            raise InvalidRequest('INTURN_HISTORY_RETENTION must be 1h or more. Give it a unit, as in "30d".')
        if self.buffer_bytes < 1_000:
            raise InvalidRequest('INTURN_HISTORY_BUFFER is too small. Give it a unit, as in "500MB".')

    @classmethod
    def from_environment(cls) -> Self | None:
        if not (url := os.environ.get(URL_VARIABLE)):
            return None
        retention, buffer = os.environ.get("INTURN_HISTORY_RETENTION"), os.environ.get("INTURN_HISTORY_BUFFER")
        return cls(url, retention or cls.retention, buffer or cls.buffer)

    @property
    def database_id(self) -> str:
        """The same for all who name the same database. It does not depend on the user or the password."""
        is_file = self.url.startswith(SQLITE)
        place = f"{gethostname()} {self.url}" if is_file else self.url.rpartition("@")[2].partition("?")[0]
        return blake2b(os.fsencode(place), digest_size=4).hexdigest()

    @property
    def retention_millis(self) -> int | None:
        try:
            return None if self.retention.strip().lower() == "forever" else to_millis(self.retention)
        except ValueError as error:
            raise InvalidRequest(f'INTURN_HISTORY_RETENTION is a duration or "forever": {error}') from None

    @property
    def buffer_bytes(self) -> int:
        try:
            return int(TypeAdapter(ByteSize).validate_python(self.buffer))
        except ValueError:
            raise InvalidRequest(f'INTURN_HISTORY_BUFFER is a size such as "500MB", not "{self.buffer}".') from None
