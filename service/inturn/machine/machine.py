"""The one way into a partition's state: it takes events and the time, and `take` hands back the effects."""

from collections.abc import Callable, Set
from itertools import chain
from typing import Literal

from pydantic_core import to_json

from inturn.machine import former_limiters, guards
from inturn.machine.admission import Admission
from inturn.machine.archive import ArchiveRecords
from inturn.machine.bulk import BulkRequests
from inturn.machine.callbacks import Callbacks
from inturn.machine.delays import DelayScheduler
from inturn.machine.effects import Batch, Effects, LotToStore
from inturn.machine.events import (
    Asked,
    Bad,
    BodyReturned,
    CallbackArrived,
    Event,
    PartArrived,
    Signalled,
    Submit,
    read_event,
)
from inturn.machine.inquiries import Inquiries
from inturn.machine.joining import Joining
from inturn.machine.labels import JobLabels
from inturn.machine.launch import Launch
from inturn.machine.leases import Leases
from inturn.machine.limit_views import LimitViews
from inturn.machine.limiter import Limiter
from inturn.machine.memory import Memory
from inturn.machine.outcomes import Outcomes
from inturn.machine.paging import LotReader, Paging
from inturn.machine.permits import Permits
from inturn.machine.ready import Flow
from inturn.machine.remote import Take
from inturn.machine.scheduler import ACCEPTED, LaneScheduler
from inturn.machine.signals import has_had, why_no_room
from inturn.machine.starter import RunStarter
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.state.delays import Reservation
from inturn.machine.state.waiters import Inquiry, replaced
from inturn.machine.tenants import count_by_tenant
from inturn.machine.views import View, Views, state_of
from inturn.machine.worker_info import WorkerInfo
from inturn.wire import control, limits
from inturn.wire.envelope import Address, Outgoing, Target
from inturn.wire.internal import Acquire, Internal, Permit, Probe, Renew, Report, Wake, outgoing
from inturn.wire.permits import Asks, Explain, Grants, Recall
from inturn.wire.recurring import HALT, batch_job

# How many due jobs may wait for a new owner to read the backlog before they go ahead regardless.
_CATCH_UP_JOBS = 20_000
_MINUTE_MS = 60_000
LOST_BODY_MS = 60_000


class Machine:
    def __init__(
        self, state: State, worker: WorkerInfo, partition: int, partitions: int, memory: Memory, lots: LotReader
    ) -> None:
        self._state = state
        self.unread = 0
        """Jobs that the owner has been sent but has not read, for its status."""
        self._effects = effects = Effects(state)
        self._worker = worker
        self._place = {"partition": partition, "partitions": partitions}
        labels = JobLabels(state, worker, lots)
        self._archive = ArchiveRecords(state, effects, labels, partition)
        self._outcomes = outcomes = Outcomes(state, effects, worker, labels, self._archive)
        self._paging = Paging(state, effects, memory, lots, partition)
        self._permits = permits = Permits(state, effects, partition, partitions)
        self._scheduler = scheduler = LaneScheduler(state, effects, worker, outcomes, self._paging, permits)
        self._starter = RunStarter(state, effects, worker, outcomes, self._paging, scheduler)
        self._leases = Leases(state, effects, scheduler)
        self._delay_scheduler = DelayScheduler(state, effects, scheduler, labels)
        self._callbacks = Callbacks(state, effects, outcomes)
        self._joining = Joining(state, effects)
        self._limiter = Limiter(state, effects, partitions)
        self._roster, self._departures = worker.roster, worker.roster.departures
        self._limit_views = LimitViews(state, effects, permits, self._limiter)
        self._admission = Admission(state, worker, outcomes, scheduler, self._delay_scheduler)
        self._views = Views(state, worker, self._leases, scheduler, labels, partition)
        self._inquiries = Inquiries(state, effects, outcomes, self._admission, self._views, self._limit_views)
        self._bulk = BulkRequests(state, effects, self._admission, scheduler, self._views, self._place)
        self._backlog_probe = self._control_probe = 0
        self._minute_ends: int | None = None

    def take_over(self, now: int) -> None:
        """Begin as the owner. Commit this batch before starting any run, so no fence is ever used twice."""
        self._state.seqnos.skip_ahead(now)
        self._effects.batch.sends.extend(self._state.outbox.messages.items())
        self._paging.take_over()
        self._scheduler.take_over(now)
        self._limiter.take_over(now)
        self._bulk.take_over(now)
        self._backlog_probe = self._inquiries.take_over(now)
        self._control_probe = self._state.seqnos.next()
        self._effects.send(outgoing("control", "", Probe(self._control_probe, "control")))

    def handle(self, event: Event, now: int) -> None:
        if type(event) is Submit:
            self._admission.admit(event, now)
            return
        match event:
            case BodyReturned():
                self._delay_scheduler.body_returned(event, now)
            case Asked(key, request, address, by):
                logged, cause = len(self._state.log), self._state.keys.cause_of(key)
                self._request(key, request, address, now)
                if by is not None and self._worker.keeps_history:
                    self._archive.asked(key, request, by, self._state.log[logged:], cause, now)
            case CallbackArrived():
                self._callbacks.deliver(event, now)
            case Signalled(key, job_id, name, value):
                if active := self._state.lanes.begun(key, job_id):
                    self._scheduler.signal(key, active, name, value, now)
            case PartArrived():
                if whole := self._joining.add(event):
                    self.handle(read_event(whole, now), now)
            case Bad():
                self._outcomes.reject(event, now)
            case (key, message):
                self.handle_internal(key, message, now)

    def handle_internal(self, key: str, message: Internal, now: int) -> None:
        if type(message) is Report:
            self._scheduler.report(key, message, now)
            return
        match message:
            case Renew():
                self._leases.renew(message)
            case Wake(fence):
                self._scheduler.wake(key, fence)
            case Probe(seqno) if seqno > self._state.seqnos.last:
                # From a journal that has since been deleted, so it says nothing of what this one has read.
                pass
            case Probe(seqno, "jobs"):
                self._inquiries.probe_returned(seqno, now)
                self._bulk.probe_returned(seqno, now)
                if seqno == self._backlog_probe:
                    if self.has_old_backlog:
                        self._state.old_backlog.set(False)
                    self._delay_scheduler.caught_up(now)
            case Probe(seqno):
                self._leases.probe_returned(seqno, now)
                if seqno == self._control_probe:
                    self._callbacks.caught_up()
                    self._scheduler.caught_up(now)
            case Asks():
                self._limiter.handle(message, now)
            case Grants():
                self._scheduler.granted(message, now)
            case Explain():
                self._limit_views.explain(message, now)
            case Recall(job):
                former_limiters.hand_over(self._state, self._effects, job, now)
            case Permit("release"):
                former_limiters.release(self._state, self._effects, message)
            case Acquire() | Permit():
                # These are from a worker of format 1. The job asks anew once its partition has a newer owner.
                pass

    def tick(self, now: int) -> None:
        """Fire the timers that are due."""
        if self._delay_scheduler.catching_up and (len(self._state.delays.held) > _CATCH_UP_JOBS or self.is_full):
            self._delay_scheduler.caught_up(now)
        for part in (
            self._delay_scheduler,
            self._scheduler,
            self._scheduler.key_values,
            self._callbacks,
            self._limiter,
            self._inquiries,
            self._bulk,
        ):
            part.tick(now)

    def next_tick(self) -> int | None:
        parts = (self._scheduler, self._scheduler.key_values, self._callbacks, self._limiter, self._inquiries)
        times = [part.timers.earliest() for part in parts]
        return min(
            (time for time in (*times, self._delay_scheduler.earliest(), self._bulk.earliest()) if time is not None),
            default=None,
        )

    def sweep(self, now: int, monotonic: int) -> None:
        """Call it a few times a lease. Leases and the age of ids go by `monotonic`, not the wall clock."""
        self._leases.sweep(now, monotonic)
        self._joining.sweep(monotonic, has_unread=self.unread > 0)
        self._scheduler.placement.sweep(monotonic)
        self._scheduler.sweep()
        self._starter.sweep()
        self._permits.sweep(monotonic)
        self._limiter.sweep(monotonic)
        if self._departures != (departures := self._roster.departures):
            # If the worker that has gone was of format 1, it took these for unreadable.
            self._departures = departures
            self._permits.ask_all_again()
            self._limiter.recall_again()
        if self._minute_ends is None or not self._state.recent.outcomes:
            self._minute_ends = monotonic + _MINUTE_MS
        elif monotonic >= self._minute_ends:
            minutes = (monotonic - self._minute_ends) // _MINUTE_MS + 1
            self._minute_ends += minutes * _MINUTE_MS
            self._state.recent.age(self._state.recent.minute + minutes)
            if self._state.tokens.seen:
                self._state.tokens.forget_before(self._state.recent.minute - limits.REMEMBERED_MINUTES)

    def start(self, flow: Flow, slots: int, now: int) -> int:
        """Start up to this many of the flow's runs, and say how many that was."""
        return self._starter.start(flow, slots, now)

    def take_ready_flows(self, now: int) -> list[Flow]:
        """The flows that have got something to start here since the last call."""
        return self._starter.take_ready_flows(now)

    def take_offers(self) -> dict[str, list[Flow]]:
        """By worker: the flows that it can run and this one cannot. Call it after `take_ready_flows`."""
        offers: dict[str, list[Flow]] = {}
        for flow in self._starter.to_offer:
            for worker in self._worker.roster.others_for(flow.name, flow.tag):
                offers.setdefault(worker, []).append(flow)
        self._starter.to_offer.clear()
        return offers

    def give(self, take: Take, now: int) -> None:
        """Start runs for another worker."""
        self._starter.give(take, now)

    def awaits_lot(self, flow: Flow) -> bool:
        return flow in self._scheduler.ready.awaiting_lot

    def is_ready(self, flow: Flow) -> bool:
        return self._scheduler.ready.is_ready(flow)

    def start_suspect(self, quarantine_slots: int, now: int) -> Launch | None:
        """Start the next suspect if it fits in this many quarantine slots. Its launch is in the batch too."""
        return self._starter.start_suspect(quarantine_slots, now)

    def lose_runs(self, is_lost: Callable[[str, int, str], bool], now: int) -> None:
        """End leases early, for one who knows by key, fence and worker that their runs have stopped for good."""
        for key, active in list(self._state.lanes.active.items()):
            if active.fence and is_lost(key, active.fence, active.worker):
                self._scheduler.lose_run(key, now)

    def read_resize_backlog(self, inbox: Target, now: int) -> None:
        """Handle the oldest message that a resize took out of this inbox."""
        self.handle(read_event(self._state.resize_backlog.take(inbox), now), now)

    def forward(self, message: Outgoing) -> None:
        """Pass on a message that is for another partition."""
        self._effects.send(message)

    def committed(self, batch: Batch, sent: float) -> None:
        """The changes of this batch, sent at this time on the owner's monotonic clock, are in the journal."""
        self._scheduler.reservations.committed(batch.reserved, sent)

    def confirmed(self, seqnos: list[int]) -> None:
        """The broker has these of the messages that were sent."""
        self._state.outbox.confirm(seqnos)

    def write_lots(self) -> bool:
        """Call it after the starts. Complete lots, if it says there are any, become effects that need no commit."""
        self._paging.write_lots()
        return bool(self._effects.committed.lots)

    def lot_stored(self, lot: LotToStore) -> None:
        self._paging.stored(lot)

    def lot_fetched(self, lot_id: str) -> None:
        """The lot that its `LotReader` lacked is at hand now, or has been found missing."""
        self._scheduler.ready.lot_fetched(lot_id)
        self._inquiries.lot_fetched()

    @property
    def lot_ids(self) -> Set[str]:
        """Those of the stored lots that it needs."""
        return self._state.overflow.stored_ids

    def leave(self) -> None:
        """The owner is about to give the partition up."""
        self._scheduler.reservations.withdraw_all()

    def take(self, *, committed: bool = False) -> Batch:
        """The changes so far, and the effects that may follow once those are committed.

        With `committed`, just the effects that need no further commit.
        """
        if not committed:
            self._permits.flush()
            self._outcomes.flush()
        return self._effects.take(committed=committed)

    @property
    def has_changes(self) -> bool:
        return bool(self._state.log)

    @property
    def has_effects(self) -> bool:
        return self._effects.batch.has_effects or self._permits.has_unsent

    @property
    def has_old_backlog(self) -> bool:
        return self._state.old_backlog.is_unread

    @property
    def has_suspects(self) -> bool:
        return bool(self._starter.suspects)

    @property
    def job_count(self) -> int:
        return self._state.lanes.count + self._state.overflow.count

    @property
    def delayed_count(self) -> int:
        return len(self._state.delays.stubs)

    def resize_backlog_length(self, inbox: Target) -> int:
        return len(self._state.resize_backlog.inboxes[inbox])

    def reservations(self) -> dict[str, Reservation]:
        return self._state.delays.reserved.copy()

    @property
    def is_full(self) -> bool:
        """Whether it holds all that the worker's memory allows. The rest must wait unread."""
        return self._paging.is_full

    @property
    def is_near_overflow(self) -> bool:
        return self._paging.is_near_overflow

    @property
    def wants_jobs(self) -> bool:
        return not (self._paging.is_behind or self._paging.is_full)

    def lost_body(self, now: int) -> tuple[str, str] | None:
        return None if self._delay_scheduler.catching_up else self._delay_scheduler.lost_body(now - LOST_BODY_MS)

    def longest_lane(self) -> View | None:
        return next(iter(self._views.longest_lanes(self._state.lanes.keys_with_queues(), 1)), None)

    def status(self) -> View:
        state, views, full = self._state, self._views, self.is_full
        diverged = [key for key, active in state.lanes.active.items() if active.diverged]
        stuck = self._stuck_keys()
        return self._place | {
            "owner": self._worker.id,
            "paused": state.keys.all_paused,
            "jobs": views.counts(),
            "unread": self.unread,
            "mailboxes": len(state.mailboxes.answers) + len(state.mailboxes.waiting),
            "paused_keys": len(state.keys.paused),
            "full": full,
            "overflowed": state.overflow.count,
            "short_of_memory": bool(self._scheduler.ready.short_of_memory),
            "diverged": len(diverged),
            "unplaced": self._scheduler.placement.view(),
            "stuck": views.stuck(diverged, stuck),
            "stuck_count": len(stuck),
        }

    def _stuck_keys(self) -> dict[str, None]:
        """While the partition is full, every key that has jobs waiting keeps others unread."""
        crowding = self._state.lanes.keys_with_queues() if self.is_full else ()
        return dict.fromkeys(chain(self._views.blocked_keys(), crowding))

    def _request(
        self,
        key: str,
        request: control.KeyRequest | control.PartitionRequest,
        address: Address | None,
        now: int,
    ) -> None:
        match request:
            case control.Status():
                op: Literal["status", "history"] = "history" if request.history else "status"
                self._inquiries.ask(Inquiry(op, key, request.id, address), now)
            case control.Result():
                self._inquiries.ask(
                    Inquiry("latest_result" if request.latest else "result", key, request.id, address), now
                )
            case control.Cancel() if why := guards.why_not_cancel(self._state, key, request):
                self._effects.refuse(address, "conflict", why)
            case control.Pause() if why := guards.why_not_resume(self._state, key, request):
                self._effects.refuse(address, "conflict", why)
            case control.Cancel(id=str(job_id), force=True, started=int()):
                # A replacement may have come since. The pause that follows holds it until somebody has looked.
                self._scheduler.cancel_begun(key, self._state.lanes.active[key], now, force=True)
                self._effects.answer(address, self._views.job(key, job_id, now) or {}, must_arrive=True)
            case control.Cancel():
                inquiry = Inquiry("cancel", key, request.id, address)
                self._inquiries.ask(inquiry, now, force=request.force, in_order=request.in_order)
            case control.Retry(id=str(job_id)):
                self._retry(key, job_id, request, address, now)
            case control.Pause():
                self._pause(key, request.op == "pause", address, now)
            case control.Expect() if address:
                self._callbacks.expect(
                    key, address, 60_000 if request.timeout is None else request.timeout, now, many=request.many
                )
            case control.Withdraw(id=str(job_id)):
                if address:
                    self._state.waiters.unwatch(ident_of(key, job_id), address)
                    if (earlier := replaced(ident_of(key, job_id))) in self._state.waiters.watchers:
                        self._state.waiters.unwatch(earlier, address)
            case control.Withdraw():
                self._callbacks.withdraw(key, address, now)
            case control.Signal(id=str(job_id)):
                self._signal(key, job_id, request, address, now)
            case control.Signal():
                if (active := self._state.lanes.active.get(key)) and len(active.signals) < limits.MAX_STEPS:
                    self._scheduler.signal(key, active, request.name, to_json(request.value).decode(), now)
                self._effects.answer(address, self._views.key(key, now), must_arrive=True)
            case control.Find():
                self._bulk.find(request, address, now)
            case control.CancelWhere():
                self._bulk.cancel_where(request, address, now)
            case control.Memos():
                self._effects.answer(address, self._place | self._views.memos(request))
            case control.PauseApp():
                self._state.keys.pause_all(request.op == "pause_app")
                if request.op == "pause_app":
                    self._halt_batches(now)
                self._scheduler.reservations.withdraw_all()
                self._scheduler.review_all()
                self._effects.answer(address, self.status(), must_arrive=True)
            case control.ListLimits():
                self._effects.answer(address, self._place | {"limits": self._limit_views.listing(request)})
            case control.Place():
                self._effects.answer(address, dict(self._place))
            case control.ListStuck():
                self._effects.answer(address, self._place | self._views.stuck_page(request, self._stuck_keys()))
            case control.CountTenants():
                self._effects.answer(address, self._place | count_by_tenant(self._state))
            case control.Near():
                self._effects.answer(address, self._place | {"keys": self._views.near(request)})
            case control.Stats():
                self._effects.answer(address, self.status())

    def _signal(self, key: str, job_id: str, request: control.Signal, address: Address | None, now: int) -> None:
        state, ident = self._state, ident_of(key, job_id)
        # No token that a client can give has a NUL.
        inquiry = Inquiry("signal", key, job_id, address, request.token or f"\0{state.seqnos.next()}")
        # If it has been replaced before, the signal may be for a replacement that has not been read yet.
        has_ended = ident in state.recent.outcomes and ident not in state.tokens.latest
        if not (has_ended or has_had(state, key, job_id, inquiry.token)):
            if why := guards.why_not_signal(state, key, request):
                self._effects.refuse(address, "conflict", why)
                return
            if why := why_no_room(state, key, job_id):
                self._effects.log("warning", "signal_refused", key=key, id=job_id, reason=why)
                self._effects.refuse(address, "busy", why)
                return
            state.early_signals.add(ident, request.name, request.packed.decode(), inquiry.token)
            if active := state.lanes.begun(key, job_id):
                self._scheduler.hand_over_signals(key, active, now)
        self._inquiries.ask(inquiry, now)

    def _retry(self, key: str, job_id: str, request: control.Retry, address: Address | None, now: int) -> None:
        active, named, refuse = self._state.lanes.begun(key, job_id), request.mismatch, self._effects.refuse
        if not self._admission.is_live(key, job_id, ident_of(key, job_id)):
            refuse(address, "not_found", f'Key "{key}" has no unfinished job "{job_id}".')
            return
        if active and active.diverged and named in (None, active.mismatch):
            self._scheduler.replay_diverged(key, active, accept=request.accept)
        elif active and state_of(active) == "retrying" and not (active.diverged or named or request.accept):
            self._scheduler.end_back_off(key, active, now)
        elif not (active and named and active.signals.get(named) == ACCEPTED):
            if active and active.diverged:
                why = "has diverged at another point than the one named. Read its error again."
            else:
                why = "has neither failed nor diverged, and is not backing off, so there is nothing to retry."
            refuse(address, "conflict", f'Job "{job_id}" of key "{key}" {why}')
            return
        self._effects.answer(address, self._views.job(key, job_id, now) or {}, must_arrive=True)

    def _halt_batches(self, now: int) -> None:
        """A job that has begun goes on in a paused app, but a campaign's batch holds items that have not begun."""
        prefix = batch_job("")
        for key, active in list(self._state.lanes.active.items()):
            # A batch that an operator has retried has no coordinator to take its items back.
            if active.job.name.startswith(prefix) and not active.job.generation:
                self._scheduler.signal(key, active, HALT, "null", now)

    def _pause(self, key: str, pause: bool, address: Address | None, now: int) -> None:
        keys = self._state.keys
        before = {"was_paused": key in keys.paused, "skipped": None if pause else self._views.paused_by(key)}
        if pause and key not in keys.paused:
            if len(keys.paused) >= limits.MAX_PAUSED_KEYS:
                self._effects.refuse(address, "busy", "Too many keys are paused. Pause the whole app instead.")
                return
            keys.pause(key, None)
            self._scheduler.reservations.withdraw(key)
        elif not pause and key in keys.paused:
            keys.resume(key)
        self._scheduler.review(key)
        if address:
            self._effects.answer(address, self._views.key(key, now) | before, must_arrive=True)
