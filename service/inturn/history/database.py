"""Connecting to the archive's database, and bringing its schema up to date."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    StaticPool,
    column,
    create_engine,
    event,
    inspect,
    make_url,
    select,
    table,
)
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from inturn.history.schema import REVISION, VERSION_TABLE
from inturn.history.settings import SQLITE, URL_VARIABLE
from inturn.wire.history import HistoryUnavailable
from inturn.wire.masking import hide_urls

IN_MEMORY = "sqlite://"
_SQLITE_ARGUMENTS: dict[str, Any] = {"timeout": 30, "check_same_thread": False, "isolation_level": None}
_POSTGRESQL_ARGUMENTS: dict[str, Any] = {
    "connect_timeout": 10,
    # A server that has vanished is noticed within half a minute.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    # Prepared statements would not pass through every connection pooler.
    "prepare_threshold": None,
    "client_encoding": "utf8",
}
# A frozen writer must not keep its successor waiting, and a record is acked only once it is on the server's disk.
_BEFORE_WRITING = (
    "SELECT set_config('idle_in_transaction_session_timeout', '60s', true), CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
# Any number that other users of the database's advisory locks are unlikely to take.
_MIGRATION_LOCK = int.from_bytes(b"inturn")
_ENCODINGS = ("UTF8", "SQL_ASCII")
_NOT_THERE = (
    f"There is no archive in that database yet. Check {URL_VARIABLE}; "
    "a worker that has it creates the tables a few seconds after its start."
)


class Database:
    """A forked process must make one of its own."""

    def __init__(self, url: str, *, writes: bool) -> None:
        self._file = Path(url.removeprefix(SQLITE)) if url.startswith(SQLITE) else None
        self._writes = writes
        self.is_sqlite = url.startswith("sqlite")
        # A new connection to PostgreSQL costs more than a search. One to SQLite costs little, and finds a new file.
        pooling: dict[str, Any] = {"pool_pre_ping": True, "pool_size": 2, "max_overflow": -1}
        if self.is_sqlite and not (writes and self._file):
            pooling = {"poolclass": NullPool if self._file else StaticPool}
        try:
            # A path is taken as it is, whatever signs it has.
            address = URL.create("sqlite", database=str(self._file)) if self._file else make_url(url)
            defaults = _SQLITE_ARGUMENTS if self.is_sqlite else _POSTGRESQL_ARGUMENTS
            arguments = {name: value for name, value in defaults.items() if name not in address.query}
            self.engine: Engine = create_engine(address, connect_args=arguments, hide_parameters=True, **pooling)
        except (SQLAlchemyError, ValueError):
            raise HistoryUnavailable(f"{URL_VARIABLE} is no URL. Percent-encode the password's signs.") from None
        weakref.finalize(self, _close, self.engine, os.getpid())
        if self.is_sqlite and writes:
            event.listen(self.engine, "connect", _prepare_sqlite)
            event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            if self._file and not self._file.exists():
                if not self._writes:
                    raise HistoryUnavailable(_NOT_THERE)
                # An open connection would go on writing to a file that has been deleted or moved.
                self.engine.dispose()
                self._file.touch(mode=0o600)
            with self.engine.begin() as connection:
                if self._writes and not self.is_sqlite:
                    connection.exec_driver_sql(_BEFORE_WRITING)
                yield connection
        except (SQLAlchemyError, OSError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
            raise HistoryUnavailable(f"The archive's database cannot be used: {hide_urls(cause)[:300]}") from None

    @contextmanager
    def reading(self, seconds: float) -> Iterator[Connection]:
        with self.transaction() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SET LOCAL statement_timeout = {int(seconds * 1000)}")
            if (revision := _revision(connection)) != REVISION:
                older = "The archive's schema is older than this inturn. Start a worker of this version to migrate it."
                raise HistoryUnavailable(_NOT_THERE if revision is None else older)
            yield connection

    def migrate(self) -> None:
        """All of it or none, and one process at a time."""
        with self.transaction() as connection:
            if not self.is_sqlite:
                if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) not in _ENCODINGS:
                    raise HistoryUnavailable(f"Its encoding, {encoding}, cannot hold every key. Create it with UTF8.")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            if _revision(connection) != REVISION:
                from alembic import command, config

                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", "inturn.history:migrations")
                command.upgrade(settings, REVISION)


def _close(engine: Engine, owner: int) -> None:
    # A forked process would end its parent's sessions.
    engine.dispose(close=os.getpid() == owner)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    if revision and revision > REVISION:
        raise HistoryUnavailable(f"A newer inturn has migrated the archive to schema {revision}. Update this one.")
    return revision


def _prepare_sqlite(connection: Any, _record: object) -> None:
    # With a write-ahead log, readers and the writer do not wait for each other.
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "cache_size=-32000", "wal_autocheckpoint=10000"):
        connection.execute(f"PRAGMA {pragma}")
