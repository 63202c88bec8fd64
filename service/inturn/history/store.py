"""Putting records into the archive, each once, and taking old ones out."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Table, delete, func, select

from inturn.history.database import Database
from inturn.history.pipe import Piece
from inturn.history.records import Row, Rows
from inturn.history.schema import ACTIONS, JOBS, META, PARTS
from inturn.wire.parts import PartLabel

# Few enough that new records never wait long behind a deletion.
_PRUNED_AT_ONCE = 5_000
# A sender that fails midway sends all the parts again, so one that has waited this long is a stray copy.
_STRAY_PART_MS = 30 * 86_400_000


class Store:
    def __init__(self, database: Database, app: str) -> None:
        self._database = database
        self._app = app

    def write(self, pieces: Iterable[Piece], now: int) -> int:
        """All or none. Returns how many lines were no records."""
        rows, parts = Rows(self._app), []
        for body, label in pieces:
            if label:
                parts.append((body, label))
            else:
                rows.add(body)
        with self._database.transaction() as connection:
            for body, label in parts:
                rows.add(self._join(connection, body, label, now))
            for table, some in ((JOBS, rows.jobs), (META, rows.meta), (ACTIONS, rows.actions)):
                self._insert(connection, table, some)
        return rows.unreadable

    def prune(self, before: int | None, now: int) -> bool:
        """Delete some of what is older than this time, and say whether more is left."""
        is_more_left = False
        with self._database.transaction() as connection:
            connection.execute(delete(PARTS).where(PARTS.c.app == self._app, PARTS.c.at < now - _STRAY_PART_MS))
            for table in (JOBS, META, ACTIONS) if before is not None else ():
                old = (table.c.app == self._app, table.c.at < before)
                last = select(table.c.at).where(*old).order_by(table.c.at).offset(_PRUNED_AT_ONCE).limit(1)
                if (until := connection.scalar(last)) is not None:
                    old, is_more_left = (table.c.app == self._app, table.c.at <= until), True
                connection.execute(delete(table).where(*old))
        return is_more_left

    def _join(self, connection: Connection, body: bytes, label: PartLabel, now: int) -> bytes:
        """The whole message, or nothing until its last part is in."""
        self._insert(connection, PARTS, [(self._app, label.message, label.number, now, body)])
        of_it = PARTS.c.app == self._app, PARTS.c.message == label.message
        if (connection.scalar(select(func.count()).where(*of_it)) or 0) < label.total:
            return b""
        whole = b"".join(connection.scalars(select(PARTS.c.body).where(*of_it).order_by(PARTS.c.number)))
        connection.execute(delete(PARTS).where(*of_it))
        return whole

    def _insert(self, connection: Connection, table: Table, rows: Sequence[Row]) -> None:
        """Those that it has already are left out."""
        if not rows:
            return
        target = f"{table.name} ({', '.join(table.c.keys())})"
        if not self._database.is_sqlite and table in (JOBS, META):
            # COPY is several times quicker. It refuses a row that comes again, which few but a handover's first do.
            with suppress(connection.dialect.loaded_dbapi.IntegrityError), connection.begin_nested():
                return _copy(connection.connection.cursor(), target, rows)
        marks = ", ".join(["?" if self._database.is_sqlite else "%s"] * len(table.c))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks}) ON CONFLICT DO NOTHING", rows)


def _copy(cursor: Any, target: str, rows: Sequence[Row]) -> None:
    with cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
