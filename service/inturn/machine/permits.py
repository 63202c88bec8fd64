"""Concurrency and rate across all workers.

Each limited job name has a limiter in one partition. A lane asks it for a permit before its first job
begins and gives the permit back at the outcome. Every message may come twice or late, so a token is
never reused, and a grant that nobody wants is given back.
"""

from math import ceil

from inturn.machine.effects import Effects
from inturn.machine.state import State
from inturn.machine.timers import Timers
from inturn.machine.worker_info import Policy
from inturn.wire.internal import Acquire, Permit, outgoing
from inturn.wire.submission import INTERNAL, Job

# Timers fire a little late. A rate makes up for this much of that, and for no longer gap.
_CATCH_UP_MS = 50


def limiter_key(job_name: str) -> str:
    return f"{INTERNAL}limit.{job_name}"


class Claims:
    """The lanes' side."""

    def __init__(self, state: State, effects: Effects) -> None:
        self._state = state
        self._keys = state.keys
        self._effects = effects

    def holds(self, key: str, job: Job, policy: Policy) -> bool:
        """Whether the job has its permit. Asks for one if it has not yet."""
        if key in self._keys.claims:
            return self._keys.claims[key].granted
        token = f"{self._state.seqnos.next()}:{key}"
        self._keys.claim(key, job.id, job.name, token, policy.concurrency is not None, False)
        request = Acquire(job.name, token, key, policy.concurrency, policy.rate)
        self._effects.send(outgoing("control", limiter_key(job.name), request))
        return False

    def accept(self, key: str, permit: Permit) -> bool:
        claim = self._keys.claims.get(key)
        if claim is None or claim.token != permit.token:
            self._release(permit.job, permit.token)
            return False
        self._keys.claim(key, claim.job_id, claim.name, claim.token, claim.counted, True)
        return True

    def give_up(self, key: str) -> None:
        claim = self._keys.claims[key]
        self._keys.unclaim(key)
        if claim.counted or not claim.granted:
            self._release(claim.name, claim.token)

    def _release(self, job: str, token: str) -> None:
        self._effects.send(outgoing("control", limiter_key(job), Permit("release", job, token)))


class Grants:
    """The limiters' side."""

    def __init__(self, state: State, effects: Effects) -> None:
        self._limiters = state.limiters
        self._effects = effects
        self.timers = Timers()

    def take_over(self, now: int) -> None:
        for job in self._limiters.by_job:
            self.timers.set(job, now)

    def acquire(self, request: Acquire, now: int) -> None:
        job, limiter = request.job, self._limiters.by_job.get(request.job)
        if (
            not limiter
            or not limiter.waiting
            or (limiter.concurrency, limiter.rate) != (request.concurrency, request.rate)
        ):
            next_grant = max(now, limiter.next_grant if limiter else 0)
            self._limiters.configure(job, request.concurrency, request.rate, next_grant)
        if not limiter or request.token not in limiter.holders:
            self._limiters.enqueue(job, request.token, request.key)
        self._serve(job, now)

    def release(self, permit: Permit, now: int) -> None:
        if permit.job in self._limiters.by_job:
            self._limiters.release(permit.job, permit.token)
            self._serve(permit.job, now)

    def tick(self, now: int) -> None:
        for job in list(self.timers.due(now)):
            self._serve(job, now)

    def _serve(self, job: str, now: int) -> None:
        limiter = self._limiters.by_job[job]
        while limiter.waiting and (limiter.concurrency is None or len(limiter.holders) < limiter.concurrency):
            if limiter.rate:
                if limiter.next_grant > now:
                    self.timers.set(job, ceil(limiter.next_grant))
                    return
                turn = limiter.next_grant if now - limiter.next_grant <= _CATCH_UP_MS else now
                self._limiters.configure(job, limiter.concurrency, limiter.rate, turn + 1000 / limiter.rate)
            token, key = next(iter(limiter.waiting.items()))
            if limiter.concurrency is None:
                self._limiters.release(job, token)
            else:
                self._limiters.grant(job, token, key)
            self._effects.send(outgoing("control", key, Permit("grant", job, token)))
