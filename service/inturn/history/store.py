"""Putting records into the archive, each once, and taking old ones out."""

from collections.abc import Iterable, Sequence

import orjson
from sqlalchemy import Connection, Table, delete, func, select, text
from sqlalchemy.dialects import postgresql, sqlite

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
        rows = Rows(self._app)
        with self._database.transaction() as connection:
            for body, label in pieces:
                rows.add(self._join(connection, body, label, now) if label else body)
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
        part = {"app": self._app, "message": label.message, "number": label.number, "at": now, "body": body}
        self._insert(connection, PARTS, [part])
        of_it = PARTS.c.app == self._app, PARTS.c.message == label.message
        if (connection.scalar(select(func.count()).where(*of_it)) or 0) < label.total:
            return b""
        whole = b"".join(connection.scalars(select(PARTS.c.body).where(*of_it).order_by(PARTS.c.number)))
        connection.execute(delete(PARTS).where(*of_it))
        return whole

    def _insert(self, connection: Connection, table: Table, rows: Sequence[Row]) -> None:
        if not rows:
            return
        if not self._database.is_sqlite and table is not PARTS:
            # All rows as one parameter, since the driver would send a statement for each.
            source = f"SELECT * FROM json_populate_recordset(NULL::{table.name}, CAST(:rows AS json))"
            insert = text(f"INSERT INTO {table.name} {source} ON CONFLICT DO NOTHING")
            connection.execute(insert, {"rows": orjson.dumps(rows).decode()})
        else:
            statement = sqlite.insert(table) if self._database.is_sqlite else postgresql.insert(table)
            connection.execute(statement.on_conflict_do_nothing(), rows)
