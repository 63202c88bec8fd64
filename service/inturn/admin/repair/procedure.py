"""The order of a repair: take the journal, save it, salvage it, write the result, and only then remove the old.

If it is cut short the journal is either as it was or repaired.
"""

import asyncio
import os
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path

import orjson
from pydantic import BaseModel, Field

from inturn.admin.repair.salvage import Casualty, Salvage
from inturn.admin.resize.progress import append
from inturn.broker.admin import BrokerAdmin, QueueReader
from inturn.client import Client
from inturn.client.errors import AppNotFound, Refused
from inturn.partition.epochs import EMPTY, Epochs, epochs_of
from inturn.partition.history import History
from inturn.partition.journal import POKE_SECONDS, PREFETCH, ROUND_TRIPS
from inturn.wire.envelope import Delivery, Message
from inturn.wire.errors import InvalidRequest
from inturn.wire.journal import FORMAT, REPAIR, Header, read_entry, write_entry
from inturn.wire.scratch import Scratch
from inturn.wire.submission import new_id

_POLL_SECONDS = 0.2


class RepairRefused(Refused):
    """The repair cannot go ahead, and has changed nothing."""


class Repaired(BaseModel):
    """What a repair did, or in a dry run would do."""

    app: str
    partition: int
    damage: list[str] = Field(default=[], description="Empty if the journal is sound.")
    saved_to: Path | None = None
    kept: int = Field(default=0, description="Unfinished and delayed jobs that go on.")
    casualties: list[Casualty] = Field(default=[], description="The jobs that it knows to be hit.")
    may_have_lost_more: bool = Field(default=False, description="What only a missing entry held cannot be listed.")
    paused: list[str] = Field(default=[], description="The keys that it paused.")


async def repair(client: Client, partition: int, save_to: Path | None) -> Repaired:
    """Workers may be running. With no `save_to` it is a dry run."""
    names, sound = client.names, Repaired(app=client.app, partition=partition)
    async with (await client.transport.admin()).on_new_connection(f"inturn repair {client.app}") as admin:
        if not (partitions := await admin.partitions(names)):
            raise AppNotFound(client.app)
        if not 0 <= partition < partitions:
            raise InvalidRequest(f'App "{client.app}" has the partitions 0 to {partitions - 1}.', "partition")
        if not await admin.lock(names.lock("resize")) or await admin.depths([names.resize]):
            raise RepairRefused(
                "A resize or another repair is running, or a resize was interrupted. Finish that first."
            )
        if await _is_served(client, admin, partition):
            return sound
        await admin.declare_epochs(names)
        async with (
            admin.reading(names.journal(partition), PREFETCH) as reader,
            Epochs(names, partition).opened(admin.link) as epochs,
        ):
            journal = _Reading(admin, reader, names.journal(partition))
            await journal.read()
            history, now = journal.history, client.clock()
            seen = epochs_of(history.entries.values())
            whole = epochs_of(entry for entry in history.entries.values() if entry.is_whole)
            has_lost_its_end = bool(await epochs.superseded([max(whole)]))
            if history.newest_format > FORMAT and (has_lost_its_end or whole == {EMPTY}):
                raise RepairRefused(
                    f"A later release wrote this journal, in format {history.newest_format}. Upgrade inturn."
                )
            salvage = Salvage(history, now, has_lost_its_end=has_lost_its_end)
            is_incomplete = bool(salvage.damage)
            if history.newest_format > FORMAT:
                salvage.damage.append(f"It has an entry in format {history.newest_format}, on which no owner acted.")
            if not salvage.damage:
                return sound
            await journal.require_no_delay()
            if save_to:
                journal.save(save_to)
                # By the clock, since the journal may no longer show which epochs have been used.
                header = Header("snapshot", new_id(), partitions, max(now // 1000, max(seen) + 1))
                await append(admin, names.journal(partition), header, salvage.state.snapshot())
                await epochs.supersede(seen)
                await journal.remove()
    failed = sum(each.fate == "failed" for each in salvage.casualties)
    return Repaired(
        app=client.app,
        partition=partition,
        damage=salvage.damage,
        saved_to=save_to,
        kept=salvage.state.lanes.count + len(salvage.state.delays.stubs) - failed,
        casualties=sorted(salvage.casualties, key=lambda each: each.key),
        may_have_lost_more=is_incomplete,
        paused=sorted(salvage.paused),
    )


async def _is_served(client: Client, admin: BrokerAdmin, partition: int) -> bool:
    """An owner that is still reading the journal, as it is after a dry run, may yet find it damaged."""
    inbox = client.names.control_queue(partition)
    async with admin.time_limit(f"The owner of partition {partition} did not finish reading its journal"):
        while any(partition in each.owned and partition not in each.held for each in await client.workers()):
            if any(depth.consumers for depth in (await admin.depths([inbox])).values()):
                return True
            await asyncio.sleep(_POLL_SECONDS)
    return False


class _Reading:
    """A journal's messages, of which none is removed until `remove`."""

    def __init__(self, admin: BrokerAdmin, reader: QueueReader, queue: str) -> None:
        self._scratch = Scratch()
        self.history = History(self._scratch)
        self._admin = admin
        self._reader = reader
        self._queue = queue
        self._bodies: list[Callable[[], bytes]] = []
        self._last_tag = 0
        self._came_again: set[str] = set()

    async def read(self) -> None:
        # A worker that is held by the journal lets go of it at this poke, and any delivery shows that it has.
        async with self._admin.time_limit(f'Another consumer did not let go of "{self._queue}"'):
            first = asyncio.ensure_future(self._reader.more())
            try:
                while not first.done():
                    self._send(Header("poke", REPAIR))
                    await asyncio.wait([first], timeout=POKE_SECONDS)
            finally:
                first.cancel()
        for delivery in first.result():
            self._take(delivery)
        await self._next_marker()

    async def require_no_delay(self) -> None:
        """What looks missing may only be late. RabbitMQ can delay failed deliveries and returned ones apart."""
        count, markers = len(self._bodies), set()
        for failed in (True, False):
            marker, tag = await self._next_marker()
            await self._reader.channel.give_back(tag, failed=failed)
            markers.add(marker)
        # Counted in round trips and not in seconds, so that a busy broker is not taken for one that delays.
        for _ in range(ROUND_TRIPS):
            await self._next_marker()
        if not markers <= self._came_again:
            raise RepairRefused(
                f'The broker delays messages that are returned to "{self._queue}", so what is missing may yet come. '
                "Remove delayed-retry-type from the queue's policy, and wait as long as it delayed them."
            )
        if len(self._bodies) > count:
            raise RepairRefused("More of the journal came while it was being read. Run this again.")

    def save(self, path: Path) -> None:
        """A line of JSON for each message. Only its owner may read the file, as jobs' arguments can be secret."""
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                for body in self._bodies:
                    file.write(orjson.dumps({"base64": b64encode(body()).decode()}) + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RepairRefused(f"The journal cannot be saved: {error}. Name a new file with --save.") from error

    async def remove(self) -> None:
        """Remove what has been read, and not the snapshot that was written since."""
        # A tag of 0 would stand for every message.
        if self._last_tag:
            self._reader.channel.ack(self._last_tag, multiple=True)
        # Nothing confirms an ack, but a message that is sent after it on the same channel is behind it.
        await self._next_marker()

    async def _next_marker(self) -> tuple[str, int]:
        marker = new_id()
        self._send(Header("marker", marker))
        return marker, await self._wait_for(marker)

    async def _wait_for(self, marker: str) -> int:
        tag = 0
        while not tag:
            for delivery in await self._reader.more():
                if self._take(delivery) == marker:
                    tag = delivery.tag
        return tag

    def _send(self, header: Header) -> None:
        self._reader.channel.publish(Message("", self._queue, write_entry(header)))

    def _take(self, delivery: Delivery) -> str | None:
        """Returns the id of a marker."""
        entry, body = read_entry(delivery.body), delivery.body
        if entry and entry[0].kind in ("poke", "marker"):
            if entry[0].id == REPAIR:
                self._reader.channel.ack(delivery.tag)
            elif delivery.redelivered:
                self._came_again.add(entry[0].id)
            return entry[0].id
        self._last_tag = delivery.tag
        spilled = self._scratch.write(body, len(body)) if len(body) > 1_000 else None
        self._bodies.append(spilled.encode if spilled else lambda: body)
        if entry:
            self.history.add(*entry, delivery.tag)
        return None
