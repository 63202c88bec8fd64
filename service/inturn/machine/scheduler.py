"""The life of a job in its lane.

    queued -> running <-> waiting, retrying
       |         |
       +---------+--> succeeded, failed, cancelled, expired

- Only the first job of a lane may begin, and only when the lane has no job that has begun.
- A job that has begun holds its key until it ends. Pauses and expiry stop beginnings, nothing else.
- A job that is cancelled by force gets no further run. It ends when the run it has is over, however that ends.
- Each run has a greater fence than the last. A report with any other fence is ignored.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from inturn.machine.effects import Effects
from inturn.machine.key_values import KeyValues
from inturn.machine.outcomes import Outcomes
from inturn.machine.paging import Paging
from inturn.machine.permits import Permits
from inturn.machine.placement import TAG_NOT_READ, Placement
from inturn.machine.ready import Flow, ReadyKeys, Source
from inturn.machine.reservations import Reservations
from inturn.machine.signals import take_early
from inturn.machine.state import State
from inturn.machine.state.claims import Claim
from inturn.machine.state.lanes import Active, rank_of
from inturn.machine.timers import Timers
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.children import CHILD_SIGNAL, children_in, without_result
from inturn.wire.internal import Finish, Notice, Record, Report, Suspend, with_next_try
from inturn.wire.limits import MAX_MEMOS, MAX_SIGNAL_BYTES
from inturn.wire.permits import Grants, PermitChange
from inturn.wire.submission import Job

# A job fails when this many of its runs in a row are lost.
MAX_CRASHES = 5
# The value of the signal that lets a diverged job past the mismatch of that name.
ACCEPTED = "true"
# A job with fewer keys than this ahead of it in its flow will start soon.
_FEW_KEYS = 16


class LaneScheduler:
    def __init__(
        self, state: State, effects: Effects, worker: WorkerInfo, outcomes: Outcomes, paging: Paging, permits: Permits
    ) -> None:
        self._state = state
        self._lanes, self._keys, self._reserved = state.lanes, state.keys, state.delays.reserved
        self._effects = effects
        self._worker = worker
        self._outcomes = outcomes
        self._paging = paging
        self.permits, self._claims, self._inherited = permits, state.claims.by_key, permits.inherited
        self.reservations = Reservations(state, effects, worker)
        self.ready = ReadyKeys()
        self._policies, self._plain, self._placed = worker.roster.policies, worker.roster.plain, worker.roster.placed
        self.placement = Placement(state, worker.roster, self.ready, self.flow_of)
        # The count and the large bytes of the jobs, when the flows that lack memory were last tried.
        self._load_last_tried = (0, 0)
        self.timers = Timers()
        self.key_values = KeyValues(state)
        # After a takeover, the keys whose wait for a signal is judged only once the control queue has been read.
        self._may_have_signals: list[str] = []

    def take_over(self, now: int) -> None:
        self.reservations.take_over(now)
        self.permits.take_over()
        self.placement.take_over()
        for key, active in self._lanes.active.items():
            if active.diverged and not active.fence:
                # This owner may have other code, as after a rollback.
                self._lanes.wake(key)
            if (wait := active.wait) and not active.diverged and (wait.signals or wait.signals_seen is not None):
                self._may_have_signals.append(key)
            else:
                self._wake_when_due(key, active, now)
        self.key_values.take_over()
        self.review_all()

    def caught_up(self, now: int) -> None:
        """A signal that came during downtime was not late, and has been read by now."""
        for key in self._may_have_signals:
            if active := self._lanes.active.get(key):
                self._wake_when_due(key, active, now)
        self._may_have_signals.clear()

    def review(self, key: str) -> None:
        """Have the key's first job looked at when its turn for a slot comes."""
        if flow := self.flow_of(key):
            self.ready.add(flow, key)

    def review_all(self) -> None:
        for key in self._lanes.keys_with_queues():
            if key not in self._lanes.active:
                self.review(key)

    def sweep(self) -> None:
        """Look again at what waits for something that sends no news."""
        for key in [key for key in self.permits.unstarted if self.is_short_of_memory(key) or self._lacks_a_worker(key)]:
            # Others may be waiting for this very permit.
            self.permits.give_up(key)
        for key in [key for key in self.permits.undelivered if self._lacks_a_worker(key)]:
            self.permits.give_back_undelivered(key)
        self.ready.prune(self.flow_of)
        self.ready.retry_memory()

    def lacks_its_lot(self, key: str) -> bool:
        is_overflowed = (flow := self.flow_of(key)) is not None and flow.source == "overflow"
        return is_overflowed and self._paging.is_missing(self._paging.lot_of_first(key) or "")

    def is_short_of_memory(self, key: str) -> bool:
        return self.flow_of(key) in self.ready.short_of_memory

    def waits_for_memory(self, key: str, active: Active, now: int) -> bool:
        return bool(self.ready.short_of_memory) and is_due(active, now) and self.is_short_of_memory(key)

    def enqueue(self, key: str, job: Job) -> None:
        lanes, paging = self._lanes, self._paging
        is_first = not (key in lanes.queues or key in lanes.active or key in lanes.overflowed or key in lanes.urgent)
        may_move = not is_first and (job.urgent or job.priority or key in lanes.low)
        before = self.flow_of(key) if may_move else None
        if key in self._reserved:
            self.reservations.withdraw(key, unless_for=job.id)
        if job.urgent or (key not in lanes.overflowed and (paging.fits(job) or (is_first and self._is_next(key, job)))):
            lanes.add(key, job)
            source: Source = "queued"
        else:
            paging.overflow(key, job)
            source = "overflow"
        if is_first:
            tag = TAG_NOT_READ if job.name in self._placed else None
            self.ready.add(tuple.__new__(Flow, (rank_of(job), job.tenant, job.name, job.delayed, source, tag)), key)
        elif may_move and (flow := self.flow_of(key)) and (flow != before or job.urgent):
            self.ready.add(flow, key)

    def withdraw(self, key: str, job: Job) -> None:
        """Take a job out of its lane."""
        lanes = self._lanes
        lanes.drop(key, job.id)
        if key in self._reserved:
            self.reservations.withdraw(key)
        if self.placement.tagged and key not in lanes.active:
            self.placement.tagged.pop(key, None)
        has_asked = (key in self._claims or key in self.permits.line_of) and key not in lanes.active
        if has_asked and self.permits.job_asked_for(key) == job.id:
            self.permits.give_up(key)
        if key in lanes.queues or key in lanes.urgent or key in lanes.overflowed:
            self.review(key)

    def withdraw_queued(self, key: str, job: Job) -> None:
        self.ready.withdrawn += 1
        if self._lanes.begun(key, job.id):
            self._lanes.drop_queued(key, job.id)
        else:
            self.withdraw(key, job)

    def tick(self, now: int) -> None:
        if (
            self.ready.short_of_memory
            and (load := (self._lanes.count, self._paging.large_bytes)) != self._load_last_tried
        ):
            self._load_last_tried = load
            self.ready.retry_memory(_FEW_KEYS)
        for key in self.timers.due(now):
            self.review(key)

    def report(self, key: str, report: Report, now: int) -> None:
        active = self._lanes.active.get(key)
        if active is None or not report.fence == active.fence != 0 or report.seq <= active.seq:
            return
        if report.records or report.forget or not report.finish:
            # The step began no later than a lease after this was sent, or its runner would have given up.
            held_until = now + report.hold + active.lease if report.hold else 0
            self._lanes.record(key, report.seq, report.records or {}, report.forget or (), held_until)
        if report.cleared:
            self._lanes.clear_suspicion(key)
        if report.memo is not None:
            if len(self._keys.memos) >= MAX_MEMOS and key not in self._keys.memos and report.memo != "null":
                error = f"This partition already holds {MAX_MEMOS:,} schedules and campaigns. Use more partitions."
                self._effects.notify(active.worker, Notice(key, active.fence, revoked=True))
                self._finish(key, active, Finish("failed", error=error), now)
                return
            self._keys.memorize(key, report.memo)
        if report.sends:
            for message in report.sends:
                self._effects.send(message)
        if report.values:
            self.key_values.write(key, report.values)
        if active.cancelled and report.records:
            # The run submitted these before it had heard of the cancel.
            self._cancel_children(report.records, active)
        if report.permits:
            rank = self._lanes.rank(key, active.job)
            self._tell_of_permits(list(self.permits.change(key, active.job, rank, report.permits)))
        if report.finish:
            self._finish(key, active, report.finish, now)
        elif report.suspend:
            # A wait for a permit does not show that the job has got past what killed its worker.
            awaits_permit = any(change.action == "await" for change in report.permits or ())
            crashes = active.crashes * (report.suspend.state == "queued" or awaits_permit)
            self._suspend(key, active, report.suspend, crashes, now, report.permits or ())

    def lose_run(self, key: str, now: int) -> None:
        """The lease has run out for certain."""
        active = self._lanes.active[key]
        job, crashes = active.job, active.crashes + 1
        self._effects.log("warning", "lease_expired", key=key, job=job.name, id=job.id, worker=active.worker)
        if crashes < MAX_CRASHES:
            reason = f"its worker {active.worker} vanished; it runs again"
            self._suspend(key, active, Suspend("queued", reason, until=0), crashes, now)
        else:
            error = f"Its worker vanished {crashes} times in a row while it ran. It probably kills the process."
            self._finish(key, active, Finish("failed", error=error), now)

    def cancel_begun(self, key: str, active: Active, now: int, *, force: bool = False) -> None:
        if not active.cancelled:
            self._lanes.cancel(key)
            self._cancel_children(active.records, active)
        if force and not active.forced:
            self._lanes.force(key)
        if active.fence:
            self._effects.notify(active.worker, Notice(key, active.fence, cancelled=True, forced=active.forced))
        elif active.forced or not self.placement.may_be_known(active.job.name):
            self.ready.withdrawn += 1
            self._finish(key, active, Finish("cancelled"), now)
        else:
            # Only its own code knows which `finally` steps it owes.
            self._wake_when_due(key, active, now)

    def signal(self, key: str, active: Active, name: str, value: str, now: int) -> None:
        if name in active.signals:
            return
        if name.startswith(CHILD_SIGNAL) and active.signal_bytes + len(value) > MAX_SIGNAL_BYTES:
            value = without_result(value)
        self._lanes.signal(key, name, value)
        if active.fence:
            self._effects.notify(active.worker, Notice(key, active.fence, signals={name: value}))
        elif active.wait and (name in active.wait.signals or active.wait.signals_seen == len(active.signals) - 1):
            self._wake_when_due(key, active, now)

    def hand_over_signals(self, key: str, active: Active, now: int) -> None:
        for name, value in take_early(self._state, key, active).items():
            self.signal(key, active, name, value, now)

    def wake(self, key: str, fence: int) -> None:
        active = self._lanes.active.get(key)
        if active and active.wait and active.wait.fence == fence != 0:
            self._make_due(key, active)

    def replay_diverged(self, key: str, active: Active, *, accept: bool) -> None:
        if accept and active.mismatch and active.mismatch not in active.signals:
            # A replay that is under way will name the same mismatch, and so be due again at once.
            self._lanes.signal(key, active.mismatch, ACCEPTED)
        self._make_due(key, active)

    def end_back_off(self, key: str, active: Active, now: int) -> None:
        """It is replayed with its next tries moved to now. A coroutine that was kept knows only the old times."""
        assert active.wait is not None
        self._effects.revoke_kept(key, active)
        self._lanes.record(key, active.seq, with_next_try(active.records, now), (), 0)
        self._lanes.suspend(key, replace(active.wait, until=now, fence=0), active.crashes, now)
        self.review(key)

    def granted(self, grants: Grants, now: int) -> None:
        self._tell_of_permits(list(self.permits.accept(grants, now)))
        if grants.wanted_by is not None:
            for key in self.permits.inherit(grants.holders, grants.wanted_by):
                self._review_first(key)

    def _tell_of_permits(self, claims: list[Claim]) -> None:
        notices: dict[str, dict[str, str]] = {}
        for claim in reversed(claims):
            active = self._lanes.active.get(key := claim.ask.key)
            if active is None:
                self._review_first(key)
                if self._lacks_a_worker(key):
                    self.permits.give_up(key)
            elif active.fence:
                notices.setdefault(key, {})[claim.slot] = claim.signal
            else:
                self._make_due(key, active)
                self.permits.undelivered.setdefault(key, []).append(claim)
                if self._lacks_a_worker(key):
                    self.permits.give_back_undelivered(key)
        for key, permits in notices.items():
            active = self._lanes.active[key]
            self._effects.notify(active.worker, Notice(key, active.fence, permits=permits))

    def _review_first(self, key: str) -> None:
        """As `review`, but ahead of its flow, since the key has a permit that others wait for."""
        if flow := self.flow_of(key):
            self.ready.add_first(flow, key)

    def flow_of(self, key: str) -> Flow | None:
        """None if the key has nothing to start."""
        lanes = self._lanes
        source: Source
        if active := lanes.active.get(key):
            job, timed, source = None if active.fence else active.job, True, "begun"
        else:
            timed = (job := lanes.head(key)) is not None and job.delayed
            source = "queued" if key in lanes.queues or key in lanes.urgent else "overflow"
        if job is None:
            return None
        tag = self.placement.tag_of(key, job) if job.name in self._placed else None
        rank = lanes.rank(key, job)
        if key in self._inherited:
            rank = min(rank, *self._inherited[key].values())
        return tuple.__new__(Flow, (rank, job.tenant, job.name, timed, source, tag))

    def _lacks_a_worker(self, key: str) -> bool:
        flow = self.flow_of(key)
        return flow is not None and flow.name not in self._plain and self.placement.place_of(flow) == "nowhere"

    def _is_next(self, key: str, job: Job) -> bool:
        """Whether a key's only job should stay in memory though the share is used up, as it will start soon."""
        if key in self._reserved:
            return True
        if not self._paging.fits(job, starts_soon=True) or self._keys.is_held(key):
            return False
        flow, ahead = Flow(rank_of(job), job.tenant, job.name, job.delayed, "queued"), self.ready.by_flow
        return len(ahead.get(flow, ())) < _FEW_KEYS and flow._replace(source="overflow") not in ahead

    def _suspend(
        self, key: str, active: Active, wait: Suspend, crashes: int, now: int, permits: Iterable[PermitChange] = ()
    ) -> None:
        if active.forced:
            self._finish(key, active, Finish("cancelled"), now)
            if wait.fence:
                self._effects.notify(active.worker, Notice(key, wait.fence, revoked=True))
            return
        if wait.state == "queued" and active.diverged and active.wait:
            # A replay that was handed back or lost has shown nothing about the mismatch.
            wait = replace(active.wait, until=wait.until, fence=wait.fence)
        job, known = active.job, active.mismatch
        if key in self._claims and self.permits.run_ended(key, wait, permits):
            wait = replace(wait, until=0)
        self._lanes.suspend(key, wait, crashes, now)
        if active.diverged and active.mismatch != known:
            self._effects.log("error", "job_diverged", key=key, job=job.name, id=job.id, error=wait.error)
        self._wake_when_due(key, active, now)

    def _cancel_children(self, records: Mapping[str, Record], active: Active) -> None:
        for signal, child in children_in(records):
            if child.is_attached and signal not in active.signals:
                self._effects.send(child.cancel())

    def _make_due(self, key: str, active: Active) -> None:
        if not active.fence:
            self._lanes.wake(key)
            self.review(key)

    def _wake_when_due(self, key: str, active: Active, now: int) -> None:
        if is_due(active, now):
            self.review(key)
        elif not active.fence and active.wait and active.wait.until is not None:
            self.timers.set(key, active.wait.until)

    def _finish(self, key: str, active: Active, finish: Finish, now: int) -> None:
        job = active.job
        if active.forced:
            finish = Finish("cancelled", error=finish.error)
            self._keys.pause_after_force(key, job.id, self._outcomes.cause_of_pause(key, finish, now, active))
            self._effects.log("warning", "key_paused", key=key, job=job.name, id=job.id)
        if key in self._claims and (heir := self.permits.job_ended(key, now)):
            self._review_first(heir)
        self.withdraw(key, job)
        self._outcomes.end(key, job, finish, now, active)
        if finish.state == "failed" and not finish.invalid:
            policy = self._policies.get(job.name)
            if policy and policy.pause_on_failure:
                pause = self._keys.fail_while_paused if key in self._keys.paused else self._keys.pause
                pause(key, job.id, self._outcomes.cause_of_pause(key, finish, now, active))
                self._effects.log("warning", "key_paused", key=key, job=job.name, id=job.id)


def is_due(active: Active, now: int) -> bool:
    wait = active.wait
    if active.fence or wait is None:
        return False
    return (
        (wait.until is not None and wait.until <= now)
        or (active.cancelled and not wait.knew_of_cancel)
        or any(name in active.signals for name in wait.signals)
        or (wait.signals_seen is not None and len(active.signals) > wait.signals_seen)
    )
