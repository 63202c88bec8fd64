"""Starting runs for the keys that the scheduler has made ready, when a slot comes free here or on another worker."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast

from inturn.machine.effects import Effects
from inturn.machine.launch import Launch, Quarantine
from inturn.machine.outcomes import Outcomes
from inturn.machine.paging import Paging
from inturn.machine.policy import Policy
from inturn.machine.ready import Flow
from inturn.machine.remote import GIVE_BYTES, Give, Take
from inturn.machine.scheduler import LaneScheduler, is_due
from inturn.machine.signals import take_early
from inturn.machine.state import State
from inturn.machine.state.lanes import Active
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Finish
from inturn.wire.limits import KEY_STATE_BYTES
from inturn.wire.permits import Needs, rates_in
from inturn.wire.schedules import CHANGE_SCHEDULE
from inturn.wire.scratch import loaded
from inturn.wire.submission import Job
from inturn.wire.times import format_instant, to_deadline

# A worker's death takes all its runs with it, so the first losses prove nothing. After SUSPECT_AFTER of
# them in a row a job is quarantined with few others, and after one more alone. Further losses are its own.
SUSPECT_AFTER = 2
QUARANTINE_SLOTS = 100
FIRST_QUARANTINE_SECONDS = 1.0


class _Taking(NamedTuple):
    """While another worker takes runs: what it asked for, and what it is given."""

    take: Take
    give: Give


class RunStarter:
    def __init__(
        self,
        state: State,
        effects: Effects,
        worker: WorkerInfo,
        outcomes: Outcomes,
        paging: Paging,
        scheduler: LaneScheduler,
    ) -> None:
        self._state = state
        self._lanes, self._keys, self._reserved = state.lanes, state.keys, state.delays.reserved
        self._effects = effects
        self._worker = worker
        self._outcomes = outcomes
        self._paging = paging
        self._scheduler = scheduler
        self._ready, self._placement = scheduler.ready, scheduler.placement
        self._permits, self._claims = scheduler.permits, state.claims.by_key
        self._policies, self._plain = worker.roster.policies, worker.roster.plain
        self.to_offer: dict[Flow, None] = {}
        self.suspects: deque[str] = deque()
        self._taking: _Taking | None = None
        self._look_again: set[str] = set()

    def sweep(self) -> None:
        for key in self._look_again:
            self._scheduler.review(key)
        self._look_again.clear()

    def take_ready_flows(self, now: int) -> list[Flow]:
        """The flows that have got something to start here. Those for other workers go to `to_offer`."""
        here = []
        while flows := self._ready.take_new():
            for flow in flows:
                place = "here" if flow.name in self._plain else self._placement.place_of(flow)
                if place == "here":
                    here.append(flow)
                elif place == "elsewhere":
                    self.to_offer[flow] = None
                elif place != "nowhere":
                    self._for_each_job(flow, self._find_tag if place == "tag_not_read" else self._fail_unknown, now)
        return here

    def give(self, take: Take, now: int) -> None:
        give = Give(take.id, take.partition)
        self._taking = _Taking(take, give)
        size, is_known = 0, take.flow.name in self._policies
        while is_known and len(give.launches) < take.slots and size < GIVE_BYTES and self.start(take.flow, 1, now):
            active = self._lanes.active[give.launches[-1].key]
            size += len(active.job.body) + active.in_memory + active.spilled
        self._taking, give.has_more = None, self._ready.is_ready(take.flow)
        self._effects.batch.given.append((take.worker, give))

    def start(self, flow: Flow, slots: int, now: int) -> int:
        """Start up to this many of the flow's runs, and say how many that was."""
        if not self._ready.is_ready(flow):
            return 0
        self._paging.measure()
        started, keys = 0, self._ready.by_flow[flow]
        while keys and started < slots:
            key = keys.popleft()
            if (current := self._scheduler.flow_of(key)) != flow:
                if current:
                    self._ready.add(current, key)
            elif (
                self._has_room_to_resume(key, flow)
                if flow.source == "begun"
                else self._make_room_to_begin(key, flow, now)
            ):
                started += self._try_start(key, now)
            elif not self._ready.is_ready(flow):
                keys.appendleft(key)
                break
        if not keys:
            del self._ready.by_flow[flow]
        return started

    def start_suspect(self, quarantine_slots: int, now: int) -> Launch | None:
        """Start the next suspect if it fits in this many slots."""
        while self.suspects:
            active = self._lanes.active.get(self.suspects[0])
            quarantine = active and _quarantine_of(active)
            if quarantine and quarantine.slots > quarantine_slots:
                break
            key = self.suspects.popleft()
            flow = self._scheduler.flow_of(key)
            if flow and self._placement.place_of(flow) != "here":
                # It is another job by now.
                self._scheduler.review(key)
            elif quarantine and self._try_start(key, now, quarantine):
                return self._effects.batch.launches[-1]
        return None

    def _for_each_job(self, flow: Flow, act: Callable[[str, Job, int], None], now: int) -> None:
        """Do something with the job of each of the flow's keys, with no slot."""
        keys = self._ready.by_flow.get(flow)
        while keys and self._ready.is_ready(flow):
            key = keys.popleft()
            if (current := self._scheduler.flow_of(key)) != flow:
                if current:
                    self._ready.add(current, key)
            elif flow.source == "begun":
                if is_due(active := self._lanes.active[key], now):
                    act(key, active.job._replace(body=str(active.job.body)), now)
            elif job := self._read_first(key, flow, now):
                act(key, job, now)
            elif not self._ready.is_ready(flow):
                keys.appendleft(key)
        if not keys:
            self._ready.by_flow.pop(flow, None)

    def _find_tag(self, key: str, job: Job, now: int) -> None:
        try:
            self._placement.find_tag(key, job)
        except InvalidRequest as error:
            self._fail_invalid(key, job, f'Job "{job.name}" has no tag to run on. {error}', now)
        else:
            self._scheduler.review(key)

    def _has_room_to_resume(self, key: str, flow: Flow) -> bool:
        if not (has_room := self._paging.may_resume(key, self._lanes.active[key])):
            self._ready.short_of_memory[flow] = None
        return has_room

    def _read_first(self, key: str, flow: Flow, now: int) -> Job | None:
        """The key's first job, unless it may not begin or has to be fetched. Then its flow may have to wait."""
        paging = self._paging
        if (self._keys.all_paused or key in self._keys.paused) and not self._changes_a_schedule(key):
            self._permits.give_up(key)
            return None
        job = paging.read_first(key) if flow.source == "overflow" else self._lanes.head(key)
        if job is None:
            if (lot_id := paging.lot_of_first(key)) and not paging.is_missing(lot_id):
                self._ready.await_lot(flow, lot_id)
            else:
                self._look_again.add(key)
        elif self._state.bulk_cancels.by_seqno and self._state.bulk_cancels.catch(key, job, "queued", at_hand=True):
            self._scheduler.withdraw(key, job)
            self._outcomes.end(key, job, Finish("cancelled"), now, log=False)
            return None
        return job

    def _changes_a_schedule(self, key: str) -> bool:
        """Such a job runs in a paused app too, so that an operator can pause a schedule before resuming the app."""
        first = self._lanes.head(key)
        return first is not None and first.name == CHANGE_SCHEDULE

    def _make_room_to_begin(self, key: str, flow: Flow, now: int) -> bool:
        """Whether the key's first job is in memory now, with room to begin. If not, its flow may have to wait."""
        paging, overflowed = self._paging, flow.source == "overflow"
        if (job := self._read_first(key, flow, now)) is None:
            return False
        if overflowed and self._waits_for_a_permit(key, job, now):
            # So one value's backlog never fills the memory that another value's jobs need.
            return False
        if not paging.may_begin(key, job) or (overflowed and not paging.may_bring_back(key, job.name)):
            self._ready.short_of_memory[flow] = None
            return False
        if overflowed:
            paging.bring_back(key, job)
        return True

    def _try_start(self, key: str, now: int, quarantine: Quarantine | None = None) -> bool:
        active, resumes, taking = self._lanes.active.get(key), 0, self._taking
        worker, lease = (taking.take.worker, taking.take.lease) if taking else (self._worker.id, self._worker.lease)
        if active is None:
            job = self._lanes.head(key)
            if job is None or not self._may_begin(key, job, now):
                return False
        elif not self._may_resume(key, active, now):
            return False
        else:
            if active.crashes >= SUSPECT_AFTER and not (quarantine := quarantine or self._quarantine(key, active)):
                return False
            job, resumes = active.job, active.wait.fence if active.wait else 0
            self._scheduler.timers.clear(key)
            if active.worker != worker:
                self._effects.revoke_kept(key, active)

        reserved = self._scheduler.reservations.redeem(key, job, now) if key in self._reserved and not taking else None
        fence = reserved.fence if reserved else self._state.seqnos.next()
        self._lanes.start(key, job.id, fence, worker, lease, now)
        active = self._lanes.active[key]
        if self._state.early_signals.by_ident:
            for name, value in take_early(self._state, key, active).items():
                self._lanes.signal(key, name, value)
        # A parent is launched again for each child that ends, and a plain copy costs a tenth as much.
        signals = loaded(active.signals) if active.spilled else cast("dict[str, str]", active.signals.copy())
        records, memo = active.records.copy(), self._keys.memos.get(key)
        if active.spilled:
            job = job._replace(body=str(job.body))
        launch = Launch(key, job, fence, records, signals, active.cancelled, memo, quarantine, resumes)
        if (values := self._state.values).bytes:
            launch.values, launch.values_are_full = values.by_key.get(key), values.bytes >= KEY_STATE_BYTES
        if key in self._claims:
            self._permits.unstarted.discard(key)
            self._permits.undelivered.pop(key, None)
            launch.permits = self._state.claims.granted_to(key)
        launch.is_first = active.wait is None
        if reserved:
            launch.lease_began = reserved.lease_began
            self._effects.committed.launches.append(launch)
        else:
            (taking.give if taking else self._effects.batch).launches.append(launch)
        return True

    def _quarantine(self, key: str, active: Active) -> Quarantine | None:
        """That of a suspect which another worker takes, if it has room. A suspect for this worker waits its turn."""
        if self._taking is None:
            self.suspects.append(key)
        elif (quarantine := _quarantine_of(active)).slots <= self._taking.take.quarantine_slots:
            self._taking.take.quarantine_slots -= quarantine.slots
            return quarantine
        else:
            self._look_again.add(key)
        return None

    def _may_begin(self, key: str, job: Job, now: int) -> bool:
        """It also acts: it ends a job that has expired or cannot take its limits, and asks for a missing permit."""
        policy = self._policies[job.name]
        deadline = job.expires if policy.expires is None else _deadline(job, policy)
        if deadline is not None and now > deadline:
            self._scheduler.withdraw(key, job)
            error = f"It expired at {format_instant(deadline)}, before it could start."
            self._outcomes.end(key, job, Finish("expired", error=error), now)
            return False
        if not (policy.limits or key in self._claims or key in self._permits.line_of):
            return True
        try:
            needs = policy.needs(key, job)
        except InvalidRequest as error:
            self._fail_invalid(key, job, f'Job "{job.name}" cannot take its limits. {error}', now)
            return False
        return self._permits.may_begin(key, job, needs, self._lanes.rank(key, job))

    def _waits_for_a_permit(self, key: str, job: Job, now: int) -> bool:
        return bool(self._policies[job.name].limits) and not self._may_begin(key, job, now)

    def _may_resume(self, key: str, active: Active, now: int) -> bool:
        if not is_due(active, now):
            return False
        policy = self._policies[active.job.name]
        if policy.limits and (rates := _rates_of_another_attempt(key, active, policy)):
            return self._permits.may_run_again(key, active.job, rates, self._lanes.rank(key, active.job))
        return True

    def _fail_unknown(self, key: str, job: Job, now: int) -> None:
        self._fail_invalid(key, job, self._worker.rejection(job) or "", now)

    def _fail_invalid(self, key: str, job: Job, error: str, now: int) -> None:
        if job.name in self._worker.roster.own.names:
            # What is wrong with its arguments says more.
            error = self._worker.rejection(job) or error
        if (active := self._lanes.active.get(key)) and key in self._claims:
            self._permits.job_ended(key, now)
        self._scheduler.withdraw(key, job)
        self._outcomes.end(key, job, Finish("failed", error=error, invalid=True), now, active)


def _quarantine_of(active: Active) -> Quarantine:
    return Quarantine(
        FIRST_QUARANTINE_SECONDS * 4**active.times_cleared, QUARANTINE_SLOTS if active.crashes > SUSPECT_AFTER else 1
    )


def _rates_of_another_attempt(key: str, active: Active, policy: Policy) -> Needs:
    """Its run goes back to work after a crash, or starts the job again. A step's retry asks for itself."""
    wait = None if active.cancelled or active.diverged else active.wait
    if wait and (wait.state == "queued" or (wait.state == "retrying" and wait.step is None)):
        with suppress(InvalidRequest):
            return rates_in(policy.needs(key, active.job))
    return ()


def _deadline(job: Job, policy: Policy) -> int | None:
    if job.expires is not None or policy.expires is None or job.generation:
        return job.expires
    return to_deadline(policy.expires, job.due)
