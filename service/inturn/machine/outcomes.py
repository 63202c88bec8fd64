"""The end of a job: remembering it, and telling everyone who has to know."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import orjson

from inturn.machine.effects import Effects
from inturn.machine.events import Bad
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.state.lanes import Active
from inturn.machine.state.recent import PastStep, write_detail
from inturn.machine.state.waiters import replaced
from inturn.machine.worker_info import WorkerInfo
from inturn.wire import dead
from inturn.wire.callbacks import withdrawals
from inturn.wire.envelope import TRACE_HEADER, Address, Outgoing, Properties, reply_address
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Finish
from inturn.wire.limits import MAX_ERROR_CHARS, MAX_RESUME_BYTES
from inturn.wire.submission import INTERNAL, Job
from inturn.wire.times import format_instant

_STEPS_KEPT = 50


class Outcomes:
    def __init__(self, state: State, effects: Effects, worker: WorkerInfo) -> None:
        self._state = state
        self._effects = effects
        self._worker = worker

    def end(
        self, key: str, job: Job, finish: Finish, now: int, active: Active | None = None, *, log: bool = True
    ) -> None:
        """Record the outcome of a job that has left its lane, or never joined it."""
        state, effects, ident = self._state, self._effects, ident_of(key, job.id)
        name, outcome_state = job.name, finish.state
        started = active.started if active else None
        if finish.result or finish.error or job.submitter or (active and active.records):
            steps, submitter = active and steps_of(active), [job.submitter] if job.submitter else []
            detail = write_detail(name, started, now, finish.result, finish.error, steps, *submitter)
        else:
            detail = _bare_detail(name, started, now)
        # A job and its replacement share an id, which goes on naming the one that is left.
        is_last = not (state.lanes.holds(key, job.id) or ident in state.delays.stubs)
        if is_last:
            state.recent.remember(ident, outcome_state, job.generation, detail)
            if ident in state.early_signals.by_ident:
                state.early_signals.drop(ident)
        effects.batch.ended.append((name, outcome_state))

        if outcome_state == "failed":
            self._dead_letter(key, job, finish, now, active)
        elif outcome_state != "succeeded" and log:
            effects.log("info", f"job_{outcome_state}", key=key, job=name, id=job.id)

        if active and not active.fence:
            effects.revoke_kept(key, active)
        if active and active.records:
            for withdrawal in withdrawals(key, job.id, active.records, active.signals):
                effects.send(withdrawal)
        if watchers := state.waiters.watchers:
            if ident in watchers and (is_last or not active):
                self._tell_watchers(ident, _outcome(key, job, finish))
            if active and replaced(ident) in watchers:
                self._tell_watchers(replaced(ident), _outcome(key, job, finish))
        topic = f"{outcome_state}.{name}"
        if self._worker.should_publish(topic, now) and not name.startswith(INTERNAL):
            effects.send(Outgoing.of("outcomes", topic, _outcome(key, job, finish), headers=_trace_of(job)))
        if (policy := self._worker.roster.policies.get(name)) and policy.then:
            self._submit_follower(key, job, finish, policy.then)

    def repeat(self, key: str, job_id: str, address: Address | None) -> None:
        """Tell someone the outcome of a job that ended earlier."""
        if not address:
            return
        ident, recent = ident_of(key, job_id), self._state.recent
        outcome: dict[str, Any] = {"key": key, "id": job_id, "state": recent.outcomes[ident].state}
        if detail := recent.detail(ident):
            outcome |= {"job": detail.name, "result": fragment(detail.result), "error": detail.error}
        else:
            outcome |= {"result": None, "error": None, "forgotten": True}
        self._effects.reply(address, orjson.dumps(outcome))

    def reject(self, bad: Bad, now: int) -> None:
        """Keep a message that cannot be read, byte for byte, and tell its sender."""
        reason, properties = bad.reason[:MAX_ERROR_CHARS], bad.delivery.properties
        self.dead_letter_message(bad.key, bad.delivery.body, properties, reason, now)
        outcome = {"key": bad.key, "id": bad.job_id, "state": "failed", "result": None, "error": reason}
        try:
            self._effects.reply(reply_address(properties), orjson.dumps(outcome))
        except InvalidRequest:
            return

    def dead_letter_message(self, key: str, body: bytes, properties: Properties, reason: str, now: int) -> None:
        # Which job it was meant for may be just what is unclear.
        secrets = self._secrets_of(name for name in self._worker.roster.policies if name.encode() in body)
        self._effects.log("warning", "message_rejected", key=key, reason=reason)
        self._effects.send(
            Outgoing.of(
                "dead",
                key,
                body,
                content_type=properties.content_type,
                message_id=properties.message_id,
                correlation_id=properties.correlation_id,
                headers={dead.REASON: reason, dead.AT: format_instant(now), **secrets},
            )
        )

    def _secrets_of(self, jobs: Iterable[str]) -> dict[str, str]:
        """The header for a reader that does not have the app's code."""
        policies = filter(None, map(self._worker.roster.policies.get, jobs))
        paths = sorted({path for policy in policies for path in policy.secrets})
        return {dead.SECRETS: orjson.dumps(paths).decode()} if paths else {}

    def _tell_watchers(self, ident: str, outcome: bytes) -> None:
        for address in self._state.waiters.watchers[ident]:
            self._effects.reply(address, outcome)
        self._state.waiters.unwatch(ident, None)

    def _dead_letter(self, key: str, job: Job, finish: Finish, now: int, active: Active | None) -> None:
        self._effects.log("error", "job_failed", key=key, job=job.name, id=job.id, error=finish.error)
        headers: dict[str, Any] = {
            dead.REASON: finish.error,
            dead.AT: format_instant(now),
            dead.JOB: job.name,
            dead.ID: job.id,
            dead.GENERATION: job.generation,
            **_trace_of(job),
            **self._secrets_of([job.name]),
        }
        if finish.traceback:
            headers[dead.TRACEBACK] = finish.traceback
        steps = finish.resume
        if steps is None and active and finish.failed_step:
            kept = {n: r for n, r in active.records.items() if n != finish.failed_step and r[0] != "abandoned"}
            steps = orjson.dumps(kept).decode()
        if steps and len(steps.encode()) <= MAX_RESUME_BYTES:
            headers[dead.STEPS] = steps
        self._effects.send(Outgoing.of("dead", key, job.body.encode(), message_id=job.id, headers=headers))

    def _submit_follower(self, key: str, job: Job, finish: Finish, follower: str) -> None:
        # A lane of its own for each key: a key's outcomes keep their order, and never hold up its jobs.
        follower_key = f"{follower}.{blake2b(key.encode(), digest_size=10).hexdigest()}"
        follower_id = blake2b(orjson.dumps([key, job.id, job.generation, job.due]), digest_size=16).hexdigest()
        arguments = {"outcome": orjson.Fragment(_outcome(key, job, finish))}
        body = orjson.dumps({"job": follower, "id": follower_id, "args": arguments})
        self._effects.send(Outgoing.of("jobs", follower_key, body, headers=_trace_of(job)))


# Jobs that start and end together often differ in nothing but their ids.
_bare_detail = lru_cache(maxsize=16)(write_detail)


def steps_of(active: Active) -> list[PastStep]:
    steps = [(name, kind, at) for name, (kind, at, *_) in active.records.items() if "#" in name and kind != "open"]
    return [PastStep(*step) for step in steps[-_STEPS_KEPT:]]


def fragment(json: str | None) -> orjson.Fragment | None:
    return None if json is None else orjson.Fragment(json)


def _outcome(key: str, job: Job, finish: Finish) -> bytes:
    fields = {"state": finish.state, "result": fragment(finish.result), "error": finish.error}
    return orjson.dumps({"key": key, "id": job.id, "job": job.name} | fields)


def _trace_of(job: Job) -> dict[str, str]:
    return {TRACE_HEADER: job.trace} if job.trace else {}
