"""Starts that are committed just ahead of a delayed job's time, so that it need not wait for the journal then.

A reservation only permits a start. The job joins its lane when due like any other, and whatever could
put something else first withdraws the reservation. A new owner cannot know whether a reserved job did
start, so it takes it to be running.
"""

from typing import NamedTuple

from inturn.machine.effects import Effects
from inturn.machine.state import State
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.submission import Job

LEAD_MS = 200
# A crash holds each reserved key for a lease, so a burst gets only so many.
_MAX_RESERVED = 200
# A job that is later than this starts the usual way, as too much of its reservation's lease is gone.
_STALE_MS = 200


class ReservedStart(NamedTuple):
    fence: int
    lease_began: float


class Reservations:
    def __init__(self, state: State, effects: Effects, worker: WorkerInfo) -> None:
        self._state = state
        self._effects = effects
        self._worker = worker
        self.by_key = state.delays.reserved
        # By key: when the commit that holds its reservation was sent.
        self._committed: dict[str, float] = {}

    def take_over(self, now: int) -> None:
        for key in list(self.by_key):
            self._state.start_reserved(key, now)

    def offer(self, key: str, job: Job) -> None:
        """Reserve a start for a key's earliest delayed job, if nothing could stand in its way."""
        state, policy = self._state, self._worker.roster.own.policies.get(job.name)
        is_free = not (key in state.lanes.active or state.lanes.head(key) or state.keys.is_held(key))
        is_plain = policy and not (policy.limits or policy.on) and policy.expires is job.expires is None
        if is_free and is_plain and key not in self.by_key and len(self.by_key) < _MAX_RESERVED:
            fence = state.seqnos.next()
            state.delays.reserve(key, job.id, fence, self._worker.id, self._worker.lease, job.due)
            self._effects.batch.reserved.append((key, fence))

    def committed(self, reserved: list[tuple[str, int]], sent: float) -> None:
        for key, fence in reserved:
            if key in self.by_key and self.by_key[key].fence == fence:
                self._committed[key] = sent

    def redeem(self, key: str, job: Job, now: int) -> ReservedStart | None:
        """End the key's reservation. Returns None unless this job may start on it at once."""
        reservation, sent = self.by_key[key], self._committed.get(key)
        self.withdraw(key)
        if sent is None or reservation.job_id != job.id or now > reservation.due + _STALE_MS:
            return None
        return ReservedStart(reservation.fence, sent)

    def withdraw(self, key: str, *, unless_for: str | None = None) -> None:
        if key in self.by_key and self.by_key[key].job_id != unless_for:
            self._state.delays.unreserve(key)
            self._committed.pop(key, None)

    def withdraw_all(self) -> None:
        for key in list(self.by_key):
            self.withdraw(key)
