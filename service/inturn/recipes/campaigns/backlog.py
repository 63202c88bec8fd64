"""Items that have been read and wait to be dealt out. They are kept in the conductor's records."""

import orjson

from inturn.recipes.campaigns.ledger import Chunk, Item, Ledger
from inturn.runner.system import SystemJob

# A batch's items must fit its body, and all of them may have to come back in its result.
BATCH_BYTES = 256 * 1024
_CHUNKS_PER_REPORT = 4
_NUMBERS_BYTES = 36


def size_of(item: Item) -> int:
    return len(orjson.dumps(item[3])) + _NUMBERS_BYTES


class Backlog:
    def __init__(self, ledger: Ledger, job: SystemJob) -> None:
        self._ledger = ledger
        self._job = job

    async def add_page(self, parts: list[list[Item]]) -> None:
        """Call it with nothing else unreported, since a large page takes several reports."""
        for number, part in enumerate(parts, 1):
            self._ledger.backlog.append(self._keep(part))
            if number % _CHUNKS_PER_REPORT == 0:
                await self._job.commit()

    def put_first(self, items: list[Item], *, singly: bool = False) -> None:
        if items:
            self._ledger.backlog.insert(0, self._keep(items, singly=singly))

    def take(self, count: int) -> list[Item]:
        """Up to so many, and no more than fit one batch. Any one chunk does."""
        backlog, room = self._ledger.backlog, BATCH_BYTES
        taken: list[Item] = []
        while backlog and len(taken) < count:
            chunk = backlog[0]
            if chunk.singly:
                if taken:
                    break
                count = 1
            wanted = orjson.loads(self._job.read(_name(chunk)))[-chunk.left :][: count - len(taken)]
            room -= len(orjson.dumps(wanted)) + _NUMBERS_BYTES * len(wanted)
            if taken and room < 0:
                break
            taken += wanted
            chunk.left -= len(wanted)
            if not chunk.left:
                self._job.forget([_name(backlog.pop(0))])
        return taken

    def clear(self) -> None:
        self._job.forget(map(_name, self._ledger.backlog))
        self._ledger.backlog = []

    def _keep(self, items: list[Item], *, singly: bool = False) -> Chunk:
        chunk = Chunk(serial=self._ledger.next_serial(), left=len(items), singly=singly)
        self._job.note(_name(chunk), orjson.dumps(items).decode())
        return chunk


def _name(chunk: Chunk) -> str:
    return f"items.{chunk.serial}"
