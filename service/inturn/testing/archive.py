"""A TestApp's archive: SQLite in memory, which takes in the queue's records whenever it is searched."""

from functools import cached_property
from typing import TYPE_CHECKING

from inturn.history.pipe import Piece
from inturn.testing.queues import MemoryBroker
from inturn.wire.parts import read_label
from inturn_topology import Names

if TYPE_CHECKING:
    from inturn.history.database import Database
    from inturn.history.search import Archive


class MemoryArchive:
    def __init__(self, broker: MemoryBroker) -> None:
        self._broker = broker

    @cached_property
    def _database(self) -> "Database":
        from inturn.history.database import IN_MEMORY, Database

        database = Database(IN_MEMORY, writes=True)
        database.migrate()
        return database

    def of(self, app: str) -> "Archive":
        from inturn.history.search import Archive
        from inturn.history.store import Store

        with self._broker.lock:
            queue = self._broker.queue(Names(app).history)
            pieces = [Piece(each.body, read_label(each.properties.headers)) for each in queue.messages]
            Store(self._database, app).write(pieces, self._broker.world.clock())
            queue.ready.clear()
        return Archive(self._database, app, 0)
