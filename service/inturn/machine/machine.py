"""Takes events and the time, changes the state, and hands back batches of effects."""

from typing import Literal

from pydantic_core import to_json

from inturn.machine.admission import Admission
from inturn.machine.effects import Batch, Effects
from inturn.machine.endings import Endings
from inturn.machine.events import Asked, Bad, BodyReturned, CallbackCame, Event, Signalled, Submit
from inturn.machine.host import Host
from inturn.machine.inquiries import Inquiries
from inturn.machine.ladder import Ladder
from inturn.machine.leases import Leases
from inturn.machine.order import ACCEPTED, Order
from inturn.machine.permits import Grants
from inturn.machine.post import Post
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.state.waiters import Inquiry
from inturn.machine.views import View, Views
from inturn.wire import control, limits
from inturn.wire.envelope import Address
from inturn.wire.internal import Acquire, Internal, Permit, Probe, Renew, Report, Wake, outgoing

# How many due jobs may wait for a new owner to read the backlog before they go ahead regardless.
_CATCH_UP_JOBS = 20_000
_MINUTE_MS = 60_000
LOST_BODY_MS = 60_000
# Room beyond the budget, so that other keys still get through when a stuck one has used all of it.
_SPARE = 1_000


class Machine:
    def __init__(self, state: State, host: Host, partition: int, partitions: int) -> None:
        self.state = state
        self.unread = 0
        """Jobs that the owner has been sent but has not read, for its status."""
        self.effects = effects = Effects(state)
        self._host = host
        self._place = {"partition": partition, "partitions": partitions}
        self._endings = endings = Endings(state, effects, host)
        self.order = order = Order(state, effects, host, endings)
        self._leases = Leases(state, effects, order)
        self._ladder = Ladder(state, effects, order)
        self._post = Post(state, effects, endings)
        self._grants = Grants(state, effects)
        self._admission = Admission(state, effects, host, endings, order, self._ladder)
        self._views = Views(state, host, self._leases, partition)
        self._inquiries = Inquiries(state, effects, endings, self._admission, self._views)
        self._backlog_probe = self._control_probe = 0
        self._minute_ends: int | None = None

    def take_over(self, now: int) -> None:
        """Begin as the owner. Commit this batch before starting any run, so no fence is ever used twice."""
        self.state.serials.leap(now)
        self.effects.batch.sends.extend(self.state.outbox.messages.items())
        self.order.take_over(now)
        self._ladder.take_over()
        self._grants.take_over(now)
        self._backlog_probe = self._inquiries.take_over(now)
        self._control_probe = self.state.serials.next()
        self.effects.send(outgoing("control", "", Probe(self._control_probe, "control")))

    def handle(self, event: Event, now: int) -> None:
        if type(event) is Submit:
            self._admission.admit(event, now)
            return
        match event:
            case BodyReturned():
                self._ladder.body_returned(event, now)
            case Asked(key, request, address):
                self._request(key, request, address, now)
            case CallbackCame():
                self._post.deliver(event, now)
            case Signalled(key, job_id, name, value):
                if active := self.state.lanes.begun(key, job_id):
                    self.order.signal(key, active, name, value, now)
            case Bad():
                self._endings.reject(event, now)
            case (key, message):
                self.hear(key, message, now)

    def hear(self, key: str, message: Internal, now: int) -> None:
        if type(message) is Report:
            self.order.report(key, message, now)
            return
        match message:
            case Renew():
                self._leases.renew(message)
            case Wake(fence):
                self.order.wake(key, fence)
            case Probe(serial) if serial > self.state.serials.last:
                # From a journal that has since been deleted, so it says nothing of what this one has read.
                pass
            case Probe(serial, "jobs"):
                self._inquiries.probe_returned(serial, now)
                if serial == self._backlog_probe:
                    self._ladder.caught_up(now)
            case Probe(serial):
                self._leases.probe_returned(serial, now)
                if serial == self._control_probe:
                    self._post.caught_up()
            case Acquire():
                self._grants.acquire(message, now)
            case Permit("release"):
                self._grants.release(message, now)
            case Permit():
                self.order.granted(key, message)

    def tick(self, now: int) -> None:
        """Fire the timers that are due."""
        if self._ladder.catching_up and (len(self.state.delays.held) > _CATCH_UP_JOBS or self.is_full):
            self._ladder.caught_up(now)
        for part in (self._ladder, self.order, self._post, self._grants, self._inquiries):
            part.tick(now)

    def next_tick(self) -> int | None:
        times = [part.timers.earliest() for part in (self.order, self._post, self._grants, self._inquiries)]
        return min((time for time in (*times, self._ladder.earliest()) if time is not None), default=None)

    def sweep(self, now: int, monotonic: int) -> None:
        """Call it a few times a lease. Leases and the age of ids go by `monotonic`, not the wall clock."""
        self._leases.sweep(now, monotonic)
        self.order.review_unknown()
        if self._minute_ends is None or not self.state.recent.endings:
            self._minute_ends = monotonic + _MINUTE_MS
        elif monotonic >= self._minute_ends:
            minutes = (monotonic - self._minute_ends) // _MINUTE_MS + 1
            self._minute_ends += minutes * _MINUTE_MS
            self.state.recent.age(self.state.recent.minute + minutes)

    def take(self) -> Batch:
        return self.effects.take()

    @property
    def is_full(self) -> bool:
        """Whether it holds all the jobs it may. The rest must wait in the broker."""
        state = self.state
        return (
            state.lanes.count + len(state.delays.held) + len(state.outbox.messages) > limits.BUDGET_JOBS + _SPARE
            or state.lanes.bytes + state.delays.held_bytes + state.outbox.bytes > limits.BUDGET_BYTES
        )

    def lost_body(self, now: int) -> tuple[str, str] | None:
        return None if self._ladder.catching_up else self._ladder.lost_body(now - LOST_BODY_MS)

    def longest_lane(self) -> View | None:
        return next(iter(self._views.longest_lanes(self.state.lanes.keys_with_queues(), 1)), None)

    def status(self) -> View:
        state, views, full = self.state, self._views, self.is_full
        diverged = [key for key, active in state.lanes.active.items() if active.diverged]
        return self._place | {
            "owner": self._host.worker,
            "paused": state.keys.all_paused,
            "jobs": views.counts(),
            "unread": self.unread,
            "mailboxes": len(state.mailboxes.answers) + len(state.mailboxes.waiting),
            "paused_keys": len(state.keys.paused),
            "full": full,
            "diverged": len(diverged),
            "stuck": views.stuck(diverged, state.lanes.keys_with_queues() if full else views.blocked_keys()),
        }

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
                self._inquiries.ask(Inquiry("result", key, request.id, address), now)
            case control.Cancel():
                self._inquiries.ask(Inquiry("cancel", key, request.id, address), now, force=request.force)
            case control.Retry(id=str(job_id)):
                self._retry(key, job_id, request, address, now)
            case control.Pause():
                self._pause(key, request.op == "pause", address, now)
            case control.Expect() if address:
                self._post.expect(key, address, 60_000 if request.timeout is None else request.timeout, now)
            case control.Withdraw(id=str(job_id)):
                if address:
                    self.state.waiters.unwatch(ident_of(key, job_id), address)
            case control.Withdraw():
                self._post.withdraw(key, address)
            case control.Signal():
                if active := self.state.lanes.active.get(key):
                    self.order.signal(key, active, request.name, to_json(request.value).decode(), now)
                self.effects.answer(address, self._views.key(key, now), must_arrive=True)
            case control.Find():
                self.effects.answer(address, self._place | {"jobs": self._views.find(request, now)})
            case control.PauseApp():
                self.state.keys.pause_all(request.op == "pause_app")
                self.order.reservations.withdraw_all()
                self.order.review_all()
                self.effects.answer(address, self.status(), must_arrive=True)
            case control.Stats():
                self.effects.answer(address, self.status())

    def _retry(self, key: str, job_id: str, request: control.Retry, address: Address | None, now: int) -> None:
        active, named, refuse = self.state.lanes.begun(key, job_id), request.mismatch, self.effects.refuse
        if not self._admission.is_live(key, job_id, ident_of(key, job_id)):
            refuse(address, "not_found", f'Key "{key}" has no unfinished job "{job_id}".')
            return
        if active and active.diverged and named in (None, active.mismatch):
            self.order.replay_diverged(key, active, accept=request.accept)
        elif not (active and named and active.signals.get(named) == ACCEPTED):
            if active and active.diverged:
                why = "has diverged at another point than the one named. Read its error again."
            else:
                why = "has neither failed nor diverged, so there is nothing to retry."
            refuse(address, "conflict", f'Job "{job_id}" of key "{key}" {why}')
            return
        self.effects.answer(address, self._views.job(key, job_id, now) or {}, must_arrive=True)

    def _pause(self, key: str, pause: bool, address: Address | None, now: int) -> None:
        keys = self.state.keys
        if pause and key not in keys.paused:
            if len(keys.paused) >= limits.MAX_PAUSED_KEYS:
                self.effects.refuse(address, "busy", "Too many keys are paused. Pause the whole app instead.")
                return
            keys.pause(key, None)
            self.order.reservations.withdraw(key)
        elif not pause and key in keys.paused:
            keys.resume(key)
        self.order.ready.append(key)
        self.effects.answer(address, self._views.key(key, now), must_arrive=True)
