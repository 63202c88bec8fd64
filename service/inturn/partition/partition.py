"""One period of owning a partition. It commits, then acts, and after any doubt it ends for good."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from inturn.broker import Link
from inturn.machine import Batch, Flow, Give, Launch, Machine, Offer, Take
from inturn.partition.context import PartitionContext
from inturn.partition.intake import Intake
from inturn.partition.journal import Journal
from inturn.partition.outbox import Outbox
from inturn.partition.overflow import OverflowQueue
from inturn.partition.pace import WINDOW_MS
from inturn.partition.troubles import JournalTroubles
from inturn.wire.internal import Internal

log = structlog.get_logger()

# Changes that nothing waits for, such as confirms and reservations, wait this long to share a commit.
_LINGER_SECONDS = 0.05
_HANDOVER_SECONDS = 1.0


@dataclass(slots=True)
class _RunMessage:
    key: str
    message: Internal
    on_durable: Callable[[], None]


@dataclass(slots=True)
class _Commit:
    batch: Batch
    sent: float = 0.0
    jobs_tag: int = 0
    control_tag: int = 0
    waiting: list[_RunMessage] = field(default_factory=list)
    lot_tags: list[int] = field(default_factory=list)


class Partition:
    def __init__(self, context: PartitionContext, link: Link, number: int, on_owned: Callable[[], None]) -> None:
        self.number = number
        self._context = context
        self._link = link
        self._on_owned = on_owned
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Exception | None] = self._loop.create_future()
        """Why it ended, or None if it was given up."""

        self.troubles = troubles = JournalTroubles(context, number)
        self._journal = Journal(link, context.names, number, context.partitions, self.end, troubles.scratch_failed)
        self._overflow = OverflowQueue(context, number, self._flush_soon)
        self.machine = Machine(
            self._journal.state, context.worker, number, context.partitions, context.memory, self._overflow
        )
        self._intake = Intake(context, self.machine, number, self._flush_soon)
        self._outbox = Outbox(context, number, self._intake.priorities, self._confirmed)

        self.is_serving = False
        self._leaving = False
        self._in_flight: _Commit | None = None
        self._waiting: list[_RunMessage] = []
        self._unhandled: list[_RunMessage] = []
        self._flush_scheduled = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0
        self._linger: asyncio.TimerHandle | None = None
        self._linger_over = False

        self._sweep_seconds = min(1.0, context.worker.lease / 8000)
        self._sweeper = self._loop.call_later(self._sweep_seconds, self.sweep)
        self._opening = self._loop.create_task(self._open())

    @property
    def is_owned(self) -> bool:
        return self._journal.is_active and not self._leaving and not self.ended.done()

    @property
    def is_here(self) -> bool:
        return not self.ended.done()

    def awaits_lot(self, flow: Flow) -> bool:
        return self.machine.awaits_lot(flow)

    def is_ready(self, flow: Flow) -> bool:
        return self.machine.is_ready(flow)

    @property
    def has_suspects(self) -> bool:
        return self.machine.has_suspects

    def tell(self, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        """Take a message from a run in this process. What is not committed here goes through the broker."""
        if self.ended.done():
            self._context.runs.forward(self.number, key, message, on_durable)
        else:
            # While leaving, it waits here, so that it cannot overtake an earlier one that is forwarded at the end.
            self._unhandled.append(_RunMessage(key, message, on_durable))
            if not self._flush_scheduled:
                self._flush_soon()

    def start_runs(self, flow: Flow, slots: int) -> int:
        self._flush_soon()
        started = self.machine.start(flow, slots, now := self._context.clock())
        self._intake.pace.count_starts(started, now)
        self._act_at_once()
        return started

    def start_suspect(self, quarantine_slots: int) -> Launch | None:
        if launch := self.machine.start_suspect(quarantine_slots, self._context.clock()):
            self._flush_soon()
        return launch

    def give(self, take: Take) -> bool:
        """Start runs for another worker. False if it starts no more runs."""
        if is_open := self.is_serving and not self._leaving:
            self._flush_soon()
            self.machine.give(take, self._context.clock())
        return is_open

    def lose_runs(self, is_lost: Callable[[str, int, str], bool]) -> None:
        """As `Machine.lose_runs`."""
        self.machine.lose_runs(is_lost, self._context.clock())
        self._flush_soon()

    def _flush_now(self) -> None:
        """Read, fire timers and commit now, not in the next pass of the event loop."""
        self._flush_scheduled = True
        self._flush()

    def leave(self) -> None:
        """Give the partition up as soon as what is under way is committed and confirmed."""
        if not self.is_serving:
            self.end(None)
        elif not self._leaving:
            self._handle_run_messages(self._context.clock())
            self._leaving = True
            self._context.slots.leave(self)
            self.machine.leave()
            self._outbox.outcomes.hurry()
            self._loop.call_later(_HANDOVER_SECONDS, self.end, None)
            self._flush_soon()

    def end(self, reason: Exception | None) -> None:
        if self.ended.done():
            return
        self.ended.set_result(reason)
        was_serving, self.is_serving = self.is_serving, False
        self._context.slots.leave(self)
        self._context.memory.forget(self.number)
        for timer in (self._opening, self._sweeper, self._timer, self._linger):
            if timer:
                timer.cancel()
        # The journal last: whoever gets it next should find the inboxes free.
        for part in (self._intake.jobs, self._intake.control, self._overflow, self._outbox, self._journal):
            part.close()
        commit = self._in_flight or _Commit(Batch())
        unwritten = self.machine.take()
        self._context.runs.disown([*commit.batch.launches, *unwritten.launches], self.number)
        for worker, give in (*commit.batch.given, *unwritten.given):
            self._context.send(worker, Give(give.take_id, self.number))
            for launch in give.launches:
                self._context.runs.give_back(self.number, launch.key, launch.fence)
        if was_serving:
            for key, reservation in self.machine.reservations().items():
                self._context.runs.give_back(self.number, key, reservation.fence, reservation.due)
        for each in (*commit.waiting, *self._waiting, *self._unhandled):
            self._context.runs.forward(self.number, each.key, each.message, each.on_durable)

    async def _open(self) -> None:
        link, consumer = self._link, f"inturn worker {self._context.worker.id}"
        try:
            await self._journal.take_over(consumer, self.troubles)
            self._on_owned()
            # They share a channel, since some brokers allow few.
            self._journal.confirming = channel = await self._outbox.open(link, self.end)
            self._overflow.open(channel, self.machine)
            self.machine.take_over(self._context.clock())
            batch = self.machine.take()
            await self._journal.commit_and_wait(batch.changes)
            self._act(_Commit(batch))
            self.is_serving = True
            self._sweep_machine()
            await self._intake.open(link, consumer, self.end)
            await self._journal.forget_old_epochs()
        except Exception as error:
            self.end(error)
        else:
            log.debug("partition_owned", partition=self.number, jobs=self.machine.job_count)

    def _flush_soon(self) -> None:
        if not self._flush_scheduled:
            self._flush_scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        try:
            if self.is_serving and not self._leaving:
                self._advance()
            self._flush_scheduled = False
            if not self.is_serving or self._in_flight or self._overflow.holds_up_commit:
                return
            if self._is_commit_awaited():
                if self._context.rounds.allow(self._flush_soon):
                    self._commit()
            elif self.machine.has_changes or self._outbox.confirmed:
                self._commit_later()
        except Exception as error:
            self.end(error)

    def _advance(self) -> None:
        machine, slots, now = self.machine, self._context.slots, self._context.clock()
        self._handle_run_messages(now)
        self._intake.read(self._flush_now, now)
        machine.tick(now)
        while flows := machine.take_ready_flows(now):
            slots.want(self, flows)
        for worker, offered in machine.take_offers().items():
            self._context.send(worker, Offer(self._context.worker.id, self.number, offered))
        if machine.has_suspects:
            slots.want_quarantine(self)
        if machine.write_lots():
            self._act_at_once()
        if (next_tick := now if self._intake.has_more else machine.next_tick()) is not None:
            self._wake_at(next_tick, now)
        if self._intake.is_paced:
            self._wake_at(now + WINDOW_MS, now)

    def _handle_run_messages(self, now: int) -> None:
        messages, self._unhandled, handle = self._unhandled, [], self.machine.handle_internal
        self._waiting += messages
        for each in messages:
            handle(each.key, each.message, now)

    def _is_commit_awaited(self) -> bool:
        is_owed = self._waiting or self._intake.has_uncommitted or self._overflow.owes_an_ack
        is_due = self._leaving or self._linger_over or self._journal.wants_compaction
        return bool(is_owed or is_due or self.machine.has_effects)

    def _commit_later(self) -> None:
        if self._linger is None:
            self._linger = self._loop.call_later(_LINGER_SECONDS, self._stop_lingering)

    def _stop_lingering(self) -> None:
        self._linger_over = True
        self._flush_soon()

    def _commit(self) -> None:
        if self._linger:
            self._linger.cancel()
        self._linger, self._linger_over = None, False
        if self._outbox.confirmed:
            self.machine.confirmed(self._outbox.confirmed)
            self._outbox.confirmed = []
        batch, intake = self.machine.take(), self._intake
        commit = _Commit(batch, self._loop.time(), intake.jobs.read_up_to, intake.control.read_up_to, self._waiting)
        self._waiting, commit.lot_tags = [], self._overflow.take_unneeded(batch.dropped_lots)
        # Even an empty commit proves that the partition is still here. Runs need that, and so does an ack: a
        # deposed owner that still has an inbox would swallow what was meant for its successor.
        needs_proof = commit.waiting or intake.has_uncommitted or commit.lot_tags
        if batch.changes or needs_proof or (self._journal.wants_compaction and not self._leaving):
            self._in_flight = commit
            self._context.rounds.sent(self)
            self._journal.commit(batch.changes, self._committed)
            # Freeing them is cheaper while they are in the processor's cache.
            batch.changes.clear()
            return
        self._act(commit)
        if self._leaving and self._outbox.is_idle:
            self.end(None)

    def _committed(self) -> None:
        commit, self._in_flight = self._in_flight, None
        if commit and not self.ended.done():
            self._act(commit)
            self._flush_soon()
        self._context.rounds.came_back(self)

    def _act(self, commit: _Commit) -> None:
        context, batch = self._context, commit.batch
        for seqno, message in batch.sends:
            self._outbox.send(seqno, message)
        self._intake.jobs.committed_up_to(commit.jobs_tag)
        self._intake.control.committed_up_to(commit.control_tag)
        if batch.forgets_ids:
            self._intake.jobs.ack_committed()
        self._overflow.ack(commit.lot_tags)
        for each in commit.waiting:
            each.on_durable()
        self.machine.committed(batch, commit.sent)
        if batch.launches:
            context.runs.launch(batch.launches, self, commit.sent)
        for worker, give in batch.given:
            context.send(worker, give)
        for worker, notice in batch.notices:
            context.notify(worker, notice)
        for level, event, fields in batch.logs:
            context.logged[event] += 1
            getattr(log, level)(event, **fields)
        if batch.ended:
            context.ended.update(batch.ended)

    def _act_at_once(self) -> None:
        batch = self.machine.take(committed=True)
        for launch in batch.launches:
            self._context.runs.launch([launch], self, launch.lease_began or 0.0)
        for lot in batch.lots:
            self._overflow.store(lot)

    def _confirmed(self) -> None:
        if self._leaving:
            self._flush_soon()
        elif self._outbox.confirmed:
            self._commit_later()

    def _wake_at(self, at: int, now: int) -> None:
        if self._timer and self._timer_at <= at:
            return
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = self._loop.call_later(max(at - now, 0) / 1000, self._on_timer), at

    def _on_timer(self) -> None:
        self._timer = None
        self._flush_now()

    def sweep(self) -> None:
        """It calls itself a few times a lease."""
        self._sweeper = self._loop.call_later(self._sweep_seconds, self.sweep)
        self._journal.watch(self._sweep_seconds)
        if self.is_serving and not self._leaving:
            self._sweep_machine()
            self._intake.jobs.ack_committed()
            self._intake.report_trouble()
            self._overflow.sweep()

    def _sweep_machine(self) -> None:
        self.machine.sweep(self._context.clock(), int(self._loop.time() * 1000))
        self._flush_soon()
