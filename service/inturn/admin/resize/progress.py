"""What a resize has done so far, kept in a queue so that another process can finish it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from inturn.broker.admin import BrokerAdmin
from inturn.partition.history import History
from inturn.partition.journal import PREFETCH
from inturn.wire.envelope import Message
from inturn.wire.journal import FORMAT, Change, Header, cut, read_changes, read_entry, write_entry, write_lines
from inturn.wire.submission import new_id


async def append(admin: BrokerAdmin, queue: str, header: Header, changes: Iterable[Change]) -> None:
    """Write one entry in the journal's format, in which it counts only once it is whole."""
    for part, (payload, last) in enumerate(cut(write_lines(changes))):
        await admin.store([Message("", queue, write_entry(replace(header, part=part, last=last), payload))])


class ProgressLog:
    def __init__(self, admin: BrokerAdmin, queue: str) -> None:
        self.records: list[Change] = []
        self.length = 0
        self.state_format = FORMAT
        """That of the journals' state in it, which an earlier release may have copied."""
        self._admin = admin
        self._queue = queue
        self._head: str | None = None

    async def load(self) -> None:
        # Up to a marker, since a queue's reported length can be wrong.
        history, marker, is_read = History(), Header("marker", new_id()), False
        async with self._admin.reading(self._queue, PREFETCH) as reader:
            await self._admin.store([Message("", self._queue, write_entry(marker))])
            while not is_read:
                for delivery in await reader.more():
                    header, payload = read_entry(delivery.body) or (Header("poke", ""), b"")
                    is_read |= header == marker
                    if header.kind == "commit":
                        history.add(header, payload, delivery.tag)
        for link in history.chain():
            self._head, self.length = link.header.id, link.header.seq + 1
            records = [record for line in read_changes(link.take_parts()) for record in line]
            if any(record[0] == "copied" for record in records):
                self.state_format = link.header.format
            self.records += records

    async def write(self, *records: Change) -> None:
        header = Header("commit", new_id(), seq=self.length, parent=self._head)
        await append(self._admin, self._queue, header, records)
        self._head, self.length = header.id, self.length + 1
        self.records += records

    def of(self, kind: str) -> Iterator[list[Any]]:
        return (fields for name, *fields in self.records if name == kind)
