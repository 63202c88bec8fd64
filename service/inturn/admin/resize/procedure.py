"""The order of a resize. Each stage can be cut short and run again.

1. Create the progress log, which keeps new workers from starting, and close each journal with an entry for
   zero partitions, which stops a worker that was only cut off and now comes back.
2. Copy the journals' state to the progress log.
3. Rebind the rings, and move every message from before that to the progress log.
4. Write each new journal's snapshot, still closed. It carries the unread messages, because nothing can
   be put in front of what publishers have sent to the new queues meanwhile.
5. Delete the spare queues, record the count, open the journals, and delete the progress log.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack

from pydantic import BaseModel, Field

from inturn.admin.resize.progress import ProgressLog, append
from inturn.admin.resize.rebinding import Rebinding
from inturn.admin.resize.repartition import Repartitioning
from inturn.broker import Dialer, NotFound, PublishResult
from inturn.broker.admin import BrokerAdmin
from inturn.client.errors import AppNotFound, Refused
from inturn.partition.epochs import EMPTY, Epochs, epochs_of
from inturn.partition.history import Entry
from inturn.partition.journal import Journal
from inturn.wire.envelope import Message
from inturn.wire.errors import InvalidRequest
from inturn.wire.journal import Change, Header, JournalError
from inturn.wire.presence import EVERYONE, ROLL_CALL
from inturn.wire.submission import new_id
from inturn_topology import MAX_PARTITIONS, Names
from inturn_topology.declare import SETTLE_SECONDS

_CLOSED = 0


class ResizeRefused(Refused):
    """The resize cannot go ahead now."""


class Resized(BaseModel):
    app: str
    before: int
    after: int
    carried: int = Field(description="Unread messages that were moved.")
    resumed: bool = Field(description="It finished a resize that had been interrupted.")


async def resize(
    app: str,
    partitions: int,
    url: str | None = None,
    *,
    imported: bool = False,
    on_progress: Callable[[str], object] = lambda _: None,
    settle: float = SETTLE_SECONDS,
) -> Resized:
    """Give an app this many partitions. With the count it has, rebuild its rings. No worker may run.

    Args:
        imported: The app came from a definitions file, so its journals are rightly empty.
    """
    names = Names(app)
    if not 1 <= partitions <= MAX_PARTITIONS:
        raise InvalidRequest(f"An app has 1 to {MAX_PARTITIONS} partitions, not {partitions}.", "partitions")
    link = await Dialer(url, f"inturn resize {app}")()
    try:
        return await _Resize(BrokerAdmin(link, timeout=120), names, partitions, on_progress, settle).run(imported)
    finally:
        await link.close()


class _Resize:
    def __init__(
        self, admin: BrokerAdmin, names: Names, after: int, on_progress: Callable[[str], object], settle: float
    ):
        self._admin = admin
        self._names = names
        self._after = after
        self._on_progress = on_progress
        self._settle = settle
        self._progress = ProgressLog(admin, names.resize)

    async def run(self, imported: bool) -> Resized:
        admin, names, progress = self._admin, self._names, self._progress
        if not await admin.lock(names.lock("resize")):
            raise ResizeRefused(
                f'Another `inturn resize` of app "{names.app}" is running. If it was killed, try again in a moment.'
            )
        if resumed := bool(await admin.depths([names.resize])):
            await progress.load()
        before, after = next(progress.of("begin"), None) or (await admin.partitions(names), self._after)
        if not before:
            raise AppNotFound(names.app)
        if after != self._after:
            raise ResizeRefused(
                f"A resize to {after} partitions was interrupted. Finish it first: "
                f"`inturn resize --app {names.app} {after}`."
            )
        await self._require_no_workers(before)
        await admin.declare_epochs(names)
        if not any(progress.of("copied")):
            await self._copy_journals(before, imported and not any(progress.of("begin")))
        if not any(progress.of("written")):
            self._on_progress("Declaring the queues")
            await admin.prepare_resize(names, max(before, after))
            await asyncio.sleep(self._settle)
            for inbox in ("jobs", "control"):
                await Rebinding(admin, progress, names, inbox, max(before, after)).run(after, self._on_progress)
            await self._write_journals(before)
        await self._finish(before)
        carried = sum(1 for _ in progress.of("taken"))
        return Resized(app=names.app, before=before, after=after, carried=carried, resumed=resumed)

    async def _require_no_workers(self, before: int) -> None:
        # Each worker has a queue bound there for as long as it is connected, even if it is too busy to answer.
        try:
            results = await self._admin.publish([Message(self._names.workers, EVERYONE, ROLL_CALL)])
        except NotFound:
            results = []
        depths = await self._admin.depths(self._names.jobs_queue(number) for number in range(before))
        if PublishResult.CONFIRMED in results or any(depth.consumers for depth in depths.values()):
            raise ResizeRefused(
                f'Workers of app "{self._names.app}" are running. Stop them all, and run this again. '
                "Clients can go on submitting."
            )

    async def _copy_journals(self, before: int, imported: bool) -> None:
        admin, names, progress = self._admin, self._names, self._progress
        self._on_progress(f"Reading {before} journals")
        existing = await admin.depths(names.journal(number) for number in range(before))
        # While this is their consumer, no worker can be.
        with ExitStack() as held:
            chains: dict[int, list[Entry]] = {number: [] for number in range(before)}
            records: list[Change] = []
            for number in (number for number in chains if names.journal(number) in existing):
                journal = Journal(admin.link, names, number, before, lambda _: None)
                held.callback(journal.close)
                chains[number] = await self._read(journal, number, imported)
                records += (("state", number, change) for change in journal.state.snapshot())
            heads = [chain[-1].header for chain in chains.values() if chain]
            if any(head.partitions == _CLOSED for head in heads) and not any(progress.of("begin")):
                raise ResizeRefused(
                    f'An earlier resize closed the journals, but "{names.resize}" has delivered no record of it. If a '
                    "delayed-retry policy holds that back, remove the policy and run this again later."
                )
            # Fail while nothing has changed, if they hold something that cannot be moved.
            (dry_run := Repartitioning(before, self._after)).snapshots(records)
            await dry_run.lots.check(admin, names)
            await self._require_no_workers(before)

            if imported:
                # The file had the bindings that record epochs, and none of the entries that they stand for.
                await admin.declare_epochs(names, anew=True)
            await admin.prepare_resize(names, before)
            await progress.write(("begin", before, self._after))
            self._on_progress("Closing the journals")
            epoch = max((head.epoch for head in heads), default=0) + 1
            for number, chain in chains.items():
                closing = Header("commit", new_id(), _CLOSED, epoch, parent=chain[-1].header.id if chain else None)
                await append(admin, names.journal(number), closing, [])
                async with Epochs(names, number).opened(admin.link) as epochs:
                    await epochs.supersede(epochs_of(chain))
        self._on_progress("Copying the journals")
        await progress.write(*records, ("copied", epoch))

    async def _read(self, journal: Journal, number: int, imported: bool) -> list[Entry]:
        queue = self._names.journal(number)
        try:
            async with self._admin.time_limit(f'"{queue}" has another consumer, or was not read'):
                chain = (await journal.read("inturn resize")).chain()
            async with self._admin.time_limit(f'"{queue}" was not read'):
                if not imported:
                    async with Epochs(self._names, number).opened(self._admin.link) as epochs:
                        await journal.require_latest(chain, epochs)
                elif chain or await journal.delays_returns():
                    raise ResizeRefused(
                        f'"{queue}" has entries, or a delayed-retry policy that can hide them. --imported is only for '
                        "empty journals: leave it out, or remove the policy."
                    )
            await journal.replay(chain)
        except JournalError as error:
            raise JournalError(
                f'The journal "{queue}" cannot be read. {error} See `inturn repair --help`. If the app was imported '
                "from definitions, which hold no messages, add --imported."
            ) from error
        return chain

    async def _write_journals(self, before: int) -> None:
        progress = self._progress
        # A higher epoch than the old history's and any earlier try's, which the next owner then discards.
        await progress.write(("writing",))
        epoch = next(progress.of("copied"))[0] + progress.length
        snapshot = Header("snapshot", new_id(), _CLOSED, epoch, format=progress.state_format)
        snapshots = (repartitioning := Repartitioning(before, self._after)).snapshots(progress.records)
        self._on_progress("Copying the overflowed jobs")
        await repartitioning.lots.copy(self._admin, self._names)
        for number, changes in enumerate(snapshots):
            self._on_progress(f"Writing journal {number + 1} of {self._after}")
            await append(self._admin, self._names.journal(number), snapshot, changes)
        await progress.write(("written", snapshot.id, snapshot.epoch))

    async def _finish(self, before: int) -> None:
        admin, names = self._admin, self._names
        for number in range(self._after, before):
            self._on_progress(f"Deleting the queues of partition {number}")
            for queue in names.queues_of(number):
                await admin.delete_queue(queue)
        self._on_progress("Recording the count")
        await admin.record_partitions(names, self._after)
        snapshot, epoch = next(self._progress.of("written"))
        opening = Header("commit", f"{snapshot}-open", self._after, epoch, seq=1, parent=snapshot)
        for number in range(self._after):
            await append(admin, names.journal(number), opening, [])
            async with Epochs(names, number).opened(admin.link) as epochs:
                await epochs.supersede([EMPTY])
        self._on_progress("Letting workers in")
        await admin.delete_queue(names.resize)
