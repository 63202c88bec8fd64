"""One spell of owning a partition. It commits, then acts, and after any doubt it ends for good."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from inturn.broker import Link
from inturn.machine import Batch, Machine
from inturn.partition.intake import Intake
from inturn.partition.journal import Journal
from inturn.partition.outbox import Outbox
from inturn.partition.site import Site
from inturn.wire.internal import Internal

log = structlog.get_logger()

# A message from a run in this process, with its key and whom to tell once it is durable.
_Told = tuple[str, Internal, Callable[[], None]]

# Changes that nothing waits for, such as confirms and reservations, wait this long to share a commit.
_PATIENCE_SECONDS = 0.05
_HANDOVER_SECONDS = 1.0


@dataclass(slots=True)
class _Commit:
    batch: Batch
    sent: float = 0.0
    jobs_tag: int = 0
    control_tag: int = 0
    waiting: list[_Told] = field(default_factory=list)


class Partition:
    def __init__(self, site: Site, link: Link, number: int, on_owned: Callable[[], None]) -> None:
        self.number = number
        self._site = site
        self._link = link
        self._on_owned = on_owned
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Exception | None] = self._loop.create_future()
        """Why it ended, or None if it was given up."""

        self._journal = Journal(link, site.names.journal(number), site.partitions, self.end)
        self.machine = Machine(self._journal.state, site.host, number, site.partitions)
        self._intake = Intake(site, self.machine, number, self._flush_soon)
        self._outbox = Outbox(site, number, self._confirmed)

        self.is_serving = False
        self._leaving = False
        self._in_flight: _Commit | None = None
        self._waiting: list[_Told] = []
        self._unheard: list[_Told] = []
        self._flush_scheduled = False
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0
        self._patience: asyncio.TimerHandle | None = None
        self._out_of_patience = False

        self._sweep_seconds = min(1.0, site.host.lease / 8000)
        self._sweeper = self._loop.call_later(self._sweep_seconds, self._sweep)
        self._opening = self._loop.create_task(self._open())

    @property
    def is_owned(self) -> bool:
        return self._journal.is_active and not self._leaving and not self.ended.done()

    @property
    def is_here(self) -> bool:
        return not self.ended.done()

    @property
    def has_ready_work(self) -> bool:
        return bool(self.machine.order.ready)

    @property
    def has_suspects(self) -> bool:
        return bool(self.machine.order.suspects)

    def tell(self, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        """Take a message from a run in this process. What is not committed here goes through the broker."""
        if self.ended.done():
            self._site.runs.forward(self.number, key, message, on_durable)
        else:
            # While leaving it stays there until the end, so that it cannot overtake an earlier one that fails then.
            self._unheard.append((key, message, on_durable))
            if not self._flush_scheduled:
                self._flush_soon()

    def start_runs(self, slots: int) -> int:
        self._flush_soon()
        started, at_once = self.machine.order.start(slots, self._site.clock()), self.machine.effects.at_once
        for launch, proved in at_once:
            self._site.runs.launch([launch], self, proved)
        at_once.clear()
        return started

    def start_suspect(self, seats: int) -> int:
        if taken := self.machine.order.start_suspect(seats, self._site.clock()):
            self._flush_soon()
        return taken

    def take_turn(self) -> None:
        """Read, fire timers and commit now, not in the next pass of the event loop."""
        self._flush_scheduled = True
        self._flush()

    def leave(self) -> None:
        """Give the partition up as soon as what is under way is committed and confirmed."""
        if not self.is_serving:
            self.end(None)
        elif not self._leaving:
            self._hear(self._site.clock())
            self._leaving = True
            self._site.slots.leave(self)
            self.machine.order.reservations.withdraw_all()
            self._loop.call_later(_HANDOVER_SECONDS, self.end, None)
            self._flush_soon()

    def end(self, reason: Exception | None) -> None:
        if self.ended.done():
            return
        self.ended.set_result(reason)
        was_serving, self.is_serving = self.is_serving, False
        self._site.slots.leave(self)
        for timer in (self._opening, self._sweeper, self._alarm, self._patience):
            if timer:
                timer.cancel()
        # The journal last: whoever gets it next should find the inboxes free.
        for part in (self._intake.jobs, self._intake.control, self._outbox, self._journal):
            part.close()
        commit = self._in_flight or _Commit(Batch())
        self._site.runs.disown([*commit.batch.launches, *self.machine.effects.batch.launches], self.number)
        if was_serving:
            for key, reservation in self.machine.order.reservations.by_key.items():
                self._site.runs.give_back(self.number, key, reservation.fence, reservation.due)
        for told in (*commit.waiting, *self._waiting, *self._unheard):
            self._site.runs.forward(self.number, *told)

    async def _open(self) -> None:
        link, consumer = self._link, f"inturn worker {self._site.host.worker}"
        try:
            await self._journal.take_over(consumer)
            self._on_owned()
            await self._outbox.open(link, self.end)
            self.machine.take_over(self._site.clock())
            batch = self.machine.take()
            await self._journal.commit_and_wait(batch.changes)
            self._act(_Commit(batch))
            self.is_serving = True
            self._sweep_leases()
            await self._intake.open(link, consumer, self.end)
        except Exception as error:
            self.end(error)
        else:
            log.debug("partition_owned", partition=self.number, jobs=self.machine.state.lanes.count)

    def _flush_soon(self) -> None:
        if not self._flush_scheduled:
            self._flush_scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        try:
            if self.is_serving and not self._leaving:
                self._advance()
            self._flush_scheduled = False
            if not self.is_serving or self._in_flight:
                return
            if self._is_commit_awaited():
                self._commit()
            elif self.machine.state.log or self._outbox.confirmed:
                self._commit_later()
        except Exception as error:
            self.end(error)

    def _advance(self) -> None:
        machine, slots, now = self.machine, self._site.slots, self._site.clock()
        self._hear(now)
        self._intake.read(self, now)
        machine.tick(now)
        if machine.order.ready or (machine.unread and not slots.free):
            slots.want(self)
        if machine.order.suspects:
            slots.want_trial(self)
        if (next_tick := now if self._intake.has_more else machine.next_tick()) is not None:
            self._wake_at(next_tick, now)

    def _hear(self, now: int) -> None:
        told, self._unheard, hear = self._unheard, [], self.machine.hear
        self._waiting += told
        for key, message, _ in told:
            hear(key, message, now)

    def _is_commit_awaited(self) -> bool:
        is_owed = self._waiting or self._intake.owes_an_ack
        is_due = self._leaving or self._out_of_patience or self._journal.wants_compaction
        return bool(is_owed or is_due or self.machine.effects.batch.has_effects)

    def _commit_later(self) -> None:
        if self._patience is None:
            self._patience = self._loop.call_later(_PATIENCE_SECONDS, self._lose_patience)

    def _lose_patience(self) -> None:
        self._out_of_patience = True
        self._flush_soon()

    def _commit(self) -> None:
        if self._patience:
            self._patience.cancel()
        self._patience, self._out_of_patience = None, False
        if self._outbox.confirmed:
            self.machine.state.outbox.confirm(self._outbox.confirmed)
            self._outbox.confirmed = []
        batch, intake = self.machine.take(), self._intake
        commit = _Commit(batch, self._loop.time(), intake.jobs.read_up_to, intake.control.read_up_to, self._waiting)
        self._waiting = []
        # Even an empty commit proves that the partition is still here. Runs need that, and so does an ack: a
        # deposed owner that still has an inbox would swallow what was meant for its successor.
        needs_proof = commit.waiting or intake.owes_an_ack
        if batch.changes or needs_proof or (self._journal.wants_compaction and not self._leaving):
            self._in_flight = commit
            self._journal.commit(batch.changes, self._committed)
            # Freeing them is cheaper while they are in the processor's cache.
            batch.changes.clear()
            return
        self._act(commit)
        if self._leaving and not self._outbox.unconfirmed:
            self.end(None)

    def _committed(self) -> None:
        commit, self._in_flight = self._in_flight, None
        if commit and not self.ended.done():
            self._act(commit)
            self._flush_soon()

    def _act(self, commit: _Commit) -> None:
        site, batch = self._site, commit.batch
        for serial, message in batch.sends:
            self._outbox.send(serial, message)
        self._intake.jobs.ack_up_to(commit.jobs_tag)
        self._intake.control.ack_up_to(commit.control_tag)
        for _, _, on_durable in commit.waiting:
            on_durable()
        self.machine.order.reservations.committed(batch.reserved, commit.sent)
        if batch.launches:
            site.runs.launch(batch.launches, self, commit.sent)
        for worker, notice in batch.notices:
            site.notify(worker, notice)
        for level, event, fields in batch.logs:
            getattr(log, level)(event, **fields)
        if batch.ended:
            site.ended.update(batch.ended)

    def _confirmed(self) -> None:
        if self._leaving:
            self._flush_soon()
        elif self._outbox.confirmed:
            self._commit_later()

    def _wake_at(self, at: int, now: int) -> None:
        if self._alarm and self._alarm_at <= at:
            return
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = self._loop.call_later(max(at - now, 0) / 1000, self._ring), at

    def _ring(self) -> None:
        self._alarm = None
        self.take_turn()

    def _sweep(self) -> None:
        self._sweeper = self._loop.call_later(self._sweep_seconds, self._sweep)
        self._journal.watch(self._sweep_seconds)
        if self.is_serving and not self._leaving:
            self._sweep_leases()
            self._intake.report_trouble()

    def _sweep_leases(self) -> None:
        self.machine.sweep(self._site.clock(), int(self._loop.time() * 1000))
        self._flush_soon()
