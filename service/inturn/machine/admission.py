"""Letting jobs in, once each, and taking them out again on a cancel."""

from inturn.machine.delays import DelayScheduler
from inturn.machine.events import Replacing, Submit
from inturn.machine.outcomes import Outcomes
from inturn.machine.scheduler import LaneScheduler
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.actors import is_a_token
from inturn.wire.envelope import JSON, Properties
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
        self._with_defaults = worker.roster.with_defaults
        self._outcomes = outcomes
        self._scheduler = scheduler
        self._delay_scheduler = delay_scheduler

    def is_live(self, key: str, job_id: str, ident: str) -> bool:
        return self._state.lanes.holds(key, job_id) or ident in self._state.delays.stubs

    def admit(self, submit: Submit, now: int) -> None:
        key, job, address = submit.key, submit.job, submit.address
        state, job_id = self._state, job.id
        ident, stubs = ident_of(key, job_id), state.delays.stubs
        if submit.replacing and self._is_new_replacement(submit, submit.replacing, ident):
            if is_a_token(job.submitter) and (other := self._other_name_under(key, job)):
                self._refuse_to_replace(submit, other, now)
                return
            job = job._replace(token=self._replace_earlier(key, job_id, submit.replacing))
        elif past := state.recent.outcomes.get(ident):
            if submit.replacing or past.state != "failed" or job.generation <= past.generation:
                self._outcomes.repeat(key, job_id, address)
                return
            state.recent.forget(ident)
        elif state.lanes.holds(key, job_id) or ident in stubs:
            if address:
                self._outcomes.watch(ident, address)
            if job.generation and self._release_for_retry(key, job_id):
                # The key was held for this retry, and a newer job has taken its place.
                self._scheduler.review(key)
            return
        if address:
            self._outcomes.watch(ident, address)

        if job.name in self._with_defaults:
            job = self._worker.roster.policies[job.name].with_defaults(key, job)
        if ident in state.waiters.cancels:
            self._outcomes.end(key, job, Finish("cancelled"), now)
        elif state.bulk_cancels.by_seqno and self._is_cancelled_in_bulk(key, job):
            self._outcomes.end(key, job, Finish("cancelled"), now, log=False)
        elif not job.delayed:
            if job.generation and self._release_for_retry(key, job.id):
                # The jobs behind it were held for this very retry.
                job = job._replace(urgent=True)
            if stubs:
                self._delay_scheduler.release_due(key, now)
            self._scheduler.enqueue(key, job)
        elif rejection := self._rejection_of_delayed(job):
            self._outcomes.end(key, job, Finish("failed", error=rejection, invalid=True), now)
        else:
            self._delay_scheduler.add(key, job, now)

    def cancel(self, key: str, job_id: str, now: int, *, force: bool = False) -> None:
        """Both the job that has begun under this id and the one that is to replace it."""
        self.cancel_pending(key, job_id, now)
        if active := self._state.lanes.begun(key, job_id):
            self._scheduler.cancel_begun(key, active, now, force=force)

    def cancel_pending(self, key: str, job_id: str, now: int, *, log: bool = True) -> None:
        if job := self._take_out(key, job_id):
            self._outcomes.end(key, job, Finish("cancelled"), now, log=log)

    def _release_for_retry(self, key: str, job_id: str) -> bool:
        """Whether this job's failure held the key. A pause by hand from before the failure stays."""
        keys = self._state.keys
        if keys.paused.get(key) == job_id:
            keys.resume(key)
        elif keys.failed.get(key) == job_id:
            keys.pause(key, None)
        else:
            return False
        return True

    def _is_cancelled_in_bulk(self, key: str, job: Job) -> bool:
        # Urgent jobs and retries come by the control queue, as the cancel did, so these were sent after it.
        is_later = job.urgent or job.generation
        return not is_later and self._state.bulk_cancels.catch(key, job, "scheduled" if job.delayed else "queued")

    def _take_out(self, key: str, job_id: str) -> Job | None:
        """The job with this id that has not begun."""
        state, ident = self._state, ident_of(key, job_id)
        if job := state.lanes.queued(key, job_id):
            self._scheduler.withdraw_queued(key, job)
        elif stub := state.delays.stub(ident):
            job = state.delays.job_to_show(stub)
            self._delay_scheduler.drop(key, ident)
        return job

    def _is_new_replacement(self, submit: Submit, replacing: Replacing, ident: str) -> bool:
        """False for a resend, and for the retry of a job that a newer one has replaced."""
        state, key, job = self._state, submit.key, submit.job
        active, past = state.lanes.begun(key, job.id), state.recent.outcomes.get(ident)
        latest, is_delayed = state.lanes.queued(key, job.id), ident in state.delays.stubs
        if latest is None and active:
            latest = active.job
        if not (latest or past or is_delayed):
            return True
        if replacing.is_given and (ident, replacing.token) in state.tokens.seen:
            return False
        if job.generation:
            # Dead letters are retried oldest first, so one retry gives way to the next.
            is_retry = bool(latest.generation) if latest else bool(past and (past.generation or past.state == "failed"))
            return is_retry and not is_delayed
        # With no token, only a copy of the latest message is taken for a resend. It still moves a delayed job.
        is_copy = state.tokens.latest.get(ident) == replacing.token or state.lanes.has_same_body(key, job)
        return replacing.is_given or is_delayed or not is_copy

    def _other_name_under(self, key: str, job: Job) -> str | None:
        """The name of a job that has this one's id, if it is not this one's."""
        state, ident = self._state, ident_of(key, job.id)
        active = state.lanes.begun(key, job.id)
        same_id = (
            active and active.job,
            state.lanes.queued(key, job.id),
            state.delays.stub(ident),
            state.recent.detail(ident),
        )
        return next((each.name for each in same_id if each and each.name != job.name), None)

    def _refuse_to_replace(self, submit: Submit, other: str, now: int) -> None:
        """It would be a cancel, for which the token may lack the right. The id's outcome stays the other job's."""
        job = submit.job
        reason = (
            f'The id "{job.id}" belongs to a job "{other}", and the token "{job.submitter}" can replace only a job '
            "of the same name. Submit this one with another id."
        )
        self._outcomes.dead_letter_message(submit.key, job.body.encode(), Properties(JSON), reason, now)

    def _replace_earlier(self, key: str, job_id: str, replacing: Replacing) -> str:
        """Take out the job that this submit replaces, or its outcome. Returns the new job's token."""
        state, ident = self._state, ident_of(key, job_id)
        state.tokens.add(ident, replacing.token, state.recent.minute)
        if ident in state.recent.outcomes:
            state.recent.forget(ident)
        elif not self._take_out(key, job_id) and state.lanes.begun(key, job_id):
            # Its watchers stay with the job that has begun. Otherwise steady submits would keep them waiting for ever.
            state.waiters.set_aside(ident)
        return str(state.seqnos.next())

    def _rejection_of_delayed(self, job: Job) -> str | None:
        if len(self._state.delays.stubs) >= MAX_SCHEDULED:
            return f"This partition already holds {MAX_SCHEDULED:,} delayed jobs. Use more partitions."
        # Its sender should hear of a mistake now, not when the job comes due.
        is_elsewhere = job.name not in self._worker.roster.own.names and self._scheduler.placement.may_be_known(
            job.name
        )
        return None if is_elsewhere else self._worker.rejection(job)
