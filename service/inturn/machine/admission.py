"""Letting jobs in, once each, and taking them out again on a cancel."""

from inturn.machine.delays import DelayScheduler
from inturn.machine.events import Submit
from inturn.machine.outcomes import Outcomes
from inturn.machine.scheduler import LaneScheduler
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.internal import Finish
from inturn.wire.limits import MAX_SCHEDULED
from inturn.wire.submission import Job


class Admission:
    def __init__(
        self,
        state: State,
        worker: WorkerInfo,
        outcomes: Outcomes,
        scheduler: LaneScheduler,
        delay_scheduler: DelayScheduler,
    ) -> None:
        self._state = state
        self._worker = worker
        self._with_defaults = {name for name, policy in worker.policies.items() if policy.priority or policy.tenant_by}
        self._outcomes = outcomes
        self._scheduler = scheduler
        self._delay_scheduler = delay_scheduler

    def is_live(self, key: str, job_id: str, ident: str) -> bool:
        return self._state.lanes.holds(key, job_id) or ident in self._state.delays.stubs

    def admit(self, submit: Submit, now: int) -> None:
        key, job, address = submit.key, submit.job, submit.address
        state, job_id = self._state, job.id
        ident, stubs = ident_of(key, job_id), state.delays.stubs
        if past := state.recent.outcomes.get(ident):
            if past.state != "failed" or job.generation <= past.generation:
                self._outcomes.repeat(key, job_id, address)
                return
            state.recent.forget(ident)
        if address:
            state.waiters.watch(ident, address)
        is_live = state.lanes.holds(key, job_id) or ident in stubs
        if is_live and not (submit.replace and self._take_out_for(key, ident, job)):
            return

        if job.name in self._with_defaults:
            job = self._worker.policies[job.name].with_defaults(key, job)
        if ident in state.waiters.cancels:
            self._outcomes.end(key, job, Finish("cancelled"), now)
        elif not job.delayed:
            if job.generation and state.keys.paused.get(key) == job.id:
                # The jobs behind it were held for this very retry.
                state.keys.resume(key)
                job = job._replace(urgent=True)
            if stubs:
                self._delay_scheduler.release_due(key, now)
            self._scheduler.enqueue(key, job)
        elif rejection := self._rejection_of_delayed(job):
            self._outcomes.end(key, job, Finish("failed", error=rejection, invalid=True), now)
        else:
            self._delay_scheduler.add(key, job, now)

    def cancel(self, key: str, job_id: str, now: int, *, force: bool = False) -> None:
        state, ident = self._state, ident_of(key, job_id)
        if active := state.lanes.begun(key, job_id):
            self._scheduler.cancel_begun(key, active, now, force=force)
        elif job := state.lanes.queued(key, job_id):
            self._scheduler.withdraw(key, job)
            self._outcomes.end(key, job, Finish("cancelled"), now)
        elif stub := state.delays.stub(ident):
            self._delay_scheduler.drop(key, ident)
            self._outcomes.end(key, Job(job_id, stub.name, "", stub.due), Finish("cancelled"), now)

    def _take_out_for(self, key: str, ident: str, replacement: Job) -> bool:
        if ident in self._state.delays.stubs:
            self._delay_scheduler.drop(key, ident)
            return True
        queued = self._state.lanes.queued(key, replacement.id)
        # The same body again is a resend, which must not cost the job its place.
        if queued is None or queued.body == replacement.body:
            return False
        self._scheduler.withdraw(key, queued)
        return True

    def _rejection_of_delayed(self, job: Job) -> str | None:
        if len(self._state.delays.stubs) >= MAX_SCHEDULED:
            return f"This partition already holds {MAX_SCHEDULED:,} delayed jobs. Use more partitions."
        # Its sender should hear of a mistake now, not when the job comes due.
        return self._worker.rejection(job)
