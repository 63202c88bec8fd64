"""The end of a job: remembering it, and telling everyone who has to know."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import orjson

from inturn.machine.archive import ArchiveRecords
from inturn.machine.archived_results import archived_results
from inturn.machine.effects import Effects
from inturn.machine.events import Bad
from inturn.machine.labels import JobLabels
from inturn.machine.outcome_messages import OutcomeBundles, fragment, labelled, outcome_of, trace_headers
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.state.lanes import Active
from inturn.machine.state.recent import PastStep, write_detail
from inturn.machine.state.waiters import replaced
from inturn.machine.worker_info import WorkerInfo
from inturn.wire import dead
from inturn.wire.callbacks import withdrawals
from inturn.wire.envelope import Address, Outgoing, Properties, is_of_a_job, reply_address
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Finish
from inturn.wire.limits import (
    LISTED_RESULT_CHARS,
    LISTED_STEPS,
    MAX_ERROR_CHARS,
    MAX_RESUME_BYTES,
    MAX_WATCHERS_PER_JOB,
)
from inturn.wire.masking import ANY, SecretPath, named_only
from inturn.wire.submission import INTERNAL, Job
from inturn.wire.times import format_instant

# Of the job that has paused its key.
_STEPS_OF_A_CAUSE = 5


class Outcomes:
    def __init__(
        self, state: State, effects: Effects, worker: WorkerInfo, labels: JobLabels, archive: ArchiveRecords
    ) -> None:
        self._state = state
        self._effects = effects
        self._worker = worker
        self._labels = labels
        self._archive = archive
        self._bundles = OutcomeBundles(effects)

    def flush(self) -> None:
        """Call it before each batch is taken."""
        self._bundles.flush()
        self._archive.flush()

    def end(
        self, key: str, job: Job, finish: Finish, now: int, active: Active | None = None, *, log: bool = True
    ) -> None:
        """Record the outcome of a job that has left its lane, or never joined it."""
        state, effects, ident = self._state, self._effects, ident_of(key, job.id)
        name, outcome_state = job.name, finish.state
        started = active.started if active else None
        labels = self._labels.to_keep(key, job)
        # A body that serves as its own labels has no secret.
        if finish.result and labels and labels is not job.body:
            detail = _detail(name, finish, now, active, LISTED_STEPS, self._masked(job, finish.result))
        elif finish.result or finish.error or (active and active.records):
            detail = _detail(name, finish, now, active, LISTED_STEPS)
        else:
            detail = _bare_detail(name, started, now)
        if labels:
            detail = f"{detail}\n{labels}"
        if self._worker.keeps_history:
            self._archive.job_ended(key, job, finish, now, active, labels)
        # A job and its replacement share an id, which goes on naming the one that is left.
        is_last = not (state.lanes.holds(key, job.id) or ident in state.delays.stubs)
        if is_last:
            if state.recent.remember(ident, outcome_state, job.generation, detail):
                effects.batch.forgets_ids = True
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
                self._tell_watchers(ident, outcome_of(key, job, finish), labels)
            if active and replaced(ident) in watchers:
                self._tell_watchers(replaced(ident), outcome_of(key, job, finish), labels)
        if not name.startswith(INTERNAL):
            self._bundles.add(key, job, finish, labels)
        if (policy := self._worker.roster.policies.get(name)) and policy.then:
            self._submit_follower(key, job, labelled(outcome_of(key, job, finish), labels), policy.then)

    def cause_of_pause(self, key: str, finish: Finish, now: int, active: Active) -> str:
        """The detail that a key keeps for as long as this job's end holds it paused."""
        detail = _detail(active.job.name, finish, now, active, _STEPS_OF_A_CAUSE)
        return f"{detail}\n{self._labels.to_keep(key, active.job)}"

    def watch(self, ident: str, address: Address) -> None:
        """Have someone told the outcome. A caller that has to make room is told that, or it would wait for ever."""
        watchers = self._state.waiters.watchers.get(ident, ())
        is_full = len(watchers) >= MAX_WATCHERS_PER_JOB and address not in watchers
        before = [*watchers, address] if is_full else ()
        self._state.waiters.watch(ident, address)
        for dropped in before:
            if dropped not in watchers:
                error = f"A job can have {MAX_WATCHERS_PER_JOB} callers waiting, and this was the oldest. It goes on."
                self._effects.refuse(dropped, "busy", error)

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
        self._tell(address, outcome, detail.labels if detail else "")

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
        secrets = self._secrets_of((name for name in self._worker.roster.policies if name.encode() in body), body)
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

    def _masked(self, job: Job, result: str) -> str | None:
        """For a result that is short enough for a list and quotes a secret argument."""
        if len(result) > LISTED_RESULT_CHARS:
            return None
        masked, _ = archived_results(job, self._labels.secrets_of(job), result, ())
        return None if masked == result else masked

    def _secrets_of(self, jobs: Iterable[str], body: bytes) -> dict[str, str]:
        """The header for a reader that does not have the app's code."""
        known = self._worker.roster.policies
        paths: list[SecretPath]
        if policies := list(filter(None, map(known.get, jobs))):
            paths = [path for policy in policies for path in policy.secrets]
        else:
            # The job's name may be misspelt, and any of the app's be meant.
            of_any = (path for name in known if not name.startswith(INTERNAL) for path in known[name].secrets)
            paths = [path for path in named_only(of_any) if path[0] == ANY or path[0].encode() in body]
        return {dead.SECRETS: orjson.dumps(sorted(set(map(tuple, paths)))).decode()} if paths else {}

    def _tell_watchers(self, ident: str, outcome: dict[str, Any], labels: str) -> None:
        for address in self._state.waiters.watchers[ident]:
            self._tell(address, outcome, labels)
        self._state.waiters.unwatch(ident, None)

    def _tell(self, address: Address, outcome: dict[str, Any], labels: str) -> None:
        # A job knows what it has submitted, and would have to store it again.
        self._effects.reply(address, labelled(outcome, "" if is_of_a_job(address) else labels))

    def _dead_letter(self, key: str, job: Job, finish: Finish, now: int, active: Active | None) -> None:
        self._effects.log("error", "job_failed", key=key, job=job.name, id=job.id, error=finish.error)
        body = job.body.encode()
        headers: dict[str, Any] = {
            dead.REASON: finish.error,
            dead.AT: format_instant(now),
            dead.JOB: job.name,
            dead.ID: job.id,
            dead.GENERATION: job.generation,
            **trace_headers(job.trace),
            **self._secrets_of([job.name], body),
        }
        if finish.traceback:
            headers[dead.TRACEBACK] = finish.traceback
        steps = finish.resume
        if steps is None and active and finish.failed_step:
            kept = {n: r for n, r in active.records.items() if n != finish.failed_step and r[0] != "abandoned"}
            steps = orjson.dumps(kept).decode()
        if steps and len(steps.encode()) <= MAX_RESUME_BYTES:
            headers[dead.STEPS] = steps
        self._effects.send(Outgoing.of("dead", key, body, message_id=job.id, headers=headers))

    def _submit_follower(self, key: str, job: Job, outcome: bytes, follower: str) -> None:
        # A lane of its own for each key: a key's outcomes keep their order, and never hold up its jobs.
        follower_key = f"{follower}.{blake2b(key.encode(), digest_size=10).hexdigest()}"
        # Jobs that replace one another share their id, and may share their due time.
        ended = [key, job.id, job.generation, job.due, self._state.seqnos.next()]
        follower_id = blake2b(orjson.dumps(ended), digest_size=16).hexdigest()
        arguments = {"outcome": orjson.Fragment(outcome)}
        body = orjson.dumps({"job": follower, "id": follower_id, "args": arguments})
        self._effects.send(Outgoing.of("jobs", follower_key, body, headers=trace_headers(job.trace)))


# Jobs that start and end together often differ in nothing but their ids.
_bare_detail = lru_cache(maxsize=16)(write_detail)


def _detail(
    name: str, finish: Finish, now: int, active: Active | None, most_steps: int, masked_result: str | None = None
) -> str:
    started, steps = (active.started, steps_of(active)) if active else (None, [])
    masked = (masked_result,) if masked_result else ()
    return write_detail(name, started, now, finish.result, finish.error, steps[-most_steps:], len(steps), *masked)


def steps_of(active: Active) -> list[PastStep]:
    records = active.records.items()
    return [PastStep(name, record[0], record[1]) for name, record in records if "#" in name and record[0] != "open"]
