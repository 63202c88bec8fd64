"""The archive's tables as the latest migration leaves them. Times are epoch milliseconds."""

import json
from hashlib import blake2b
from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

REVISION = "0001"
VERSION_TABLE = "inturn_history_version"
# A search repeats it word for word, or SQLite would not use the index.
NOT_SUCCEEDED = text("state <> 'succeeded'")

# Compared by its bytes, which is quicker, and keeps an index valid when the server's C library changes.
Name = Text().with_variant(Text(collation="C"), "postgresql")

TABLES = MetaData()


def _identity() -> list[Column[Any]]:
    """A key's records are told apart, and ordered, by their time and a serial from the key's partition."""
    kinds: dict[str, Any] = {"app": Name, "key": Name, "at": BigInteger(), "serial": BigInteger()}
    return [Column(name, kind, primary_key=True) for name, kind in kinds.items()]


def _where_set(column: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), text(f"{column} IS NOT NULL"))


JOBS = Table(
    "inturn_jobs",
    TABLES,
    *_identity(),
    Column("id", Text, nullable=False),
    Column("job", Name, nullable=False),
    Column("state", Name, nullable=False),
    Column("tenant", Name),
    Column("submitter", Name),
    # Both are JSON. `whole` is null if the summary lacks nothing.
    Column("summary", Text, nullable=False),
    Column("whole", Text),
    Index("inturn_jobs_by_time", "app", "at", "serial"),
    Index("inturn_jobs_by_job", "app", "job", "at", "serial"),
    Index(
        "inturn_jobs_by_state",
        "app",
        "state",
        "at",
        "serial",
        sqlite_where=NOT_SUCCEEDED,
        postgresql_where=NOT_SUCCEEDED,
    ),
    Index("inturn_jobs_by_tenant", "app", "tenant", "at", "serial", **_where_set("tenant")),
    Index("inturn_jobs_by_submitter", "app", "submitter", "at", "serial", **_where_set("submitter")),
)
META = Table(
    "inturn_job_meta",
    TABLES,
    Column("digest", BigInteger, primary_key=True),
    Column("at", BigInteger, primary_key=True),
    Column("serial", BigInteger, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("app", Name, nullable=False),
    Index("inturn_job_meta_by_time", "app", "at"),
)
ACTIONS = Table(
    "inturn_actions",
    TABLES,
    *_identity(),
    Column("action", Text, nullable=False),
    Column("actor", Text),
    Column("token", Name),
    Column("summary", Text, nullable=False),
    Index("inturn_actions_by_time", "app", "at", "serial"),
    Index("inturn_actions_by_token", "app", "token", unique=True),
)
# The parts of a message that was too large for the broker, until all are in.
PARTS = Table(
    "inturn_parts",
    TABLES,
    Column("app", Text, primary_key=True),
    Column("message", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
)


def searchable(value: str | None) -> str | None:
    """PostgreSQL's text cannot hold NUL."""
    return value and value.replace("\N{SYMBOL FOR NULL}", "\N{SYMBOL FOR NULL}1").replace("\0", "\N{SYMBOL FOR NULL}0")


def meta_digest(app: str, name: str, value: Any) -> int:
    """A value counts as its text, so "2" matches 2. An index could not hold a long one."""
    as_text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
    joined = f"{app} {len(name)} {name}{as_text}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(joined, digest_size=8).digest(), signed=True)
