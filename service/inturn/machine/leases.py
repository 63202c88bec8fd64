"""The owner's side of a run's lease.

Silence proves nothing: a renewal may be waiting in the control queue while the owner is slow. So at
the deadline the owner sends itself a probe through that queue, and the run is lost only if the probe
comes back with no renewal ahead of it. A renewal behind the probe was confirmed after the runner's
own, earlier deadline, by when the runner had stopped.

A new owner starts each lease afresh, less the silence that earlier owners have journaled. Without that, a
partition that keeps changing hands would hold a dead worker's keys for ever.
"""

from dataclasses import dataclass

from inturn.machine.effects import Effects
from inturn.machine.scheduler import LaneScheduler
from inturn.machine.state import State
from inturn.wire.internal import Activity, Notice, Probe, Renew, outgoing
from inturn.wire.scratch import loaded

# Of a lease. A live run renews sooner than this, so it costs no journal entries.
_NOTABLE_SILENCE = 0.2


@dataclass(slots=True)
class _Lease:
    ends: int
    probe: int | None = None


class Leases:
    def __init__(self, state: State, effects: Effects, scheduler: LaneScheduler) -> None:
        self._state = state
        self._effects = effects
        self._scheduler = scheduler
        # By fence. A run has no entry until the sweep after its start or renewal, which errs on its side.
        self._leases: dict[int, _Lease] = {}
        self.activities: dict[int, Activity] = {}
        """By fence, of the runs on other workers."""

    def renew(self, renewal: Renew) -> None:
        for key, fence, step in renewal.runs:
            active = self._state.lanes.active.get(key)
            if active is None or active.fence != fence:
                self._effects.notify(renewal.worker, Notice(key, fence, revoked=True))
                continue
            self._leases.pop(fence, None)
            if active.silent:
                self._state.lanes.silence(key, 0)
            if step or renewal.progress or fence in self.activities:
                self.activities[fence] = Activity(step, (renewal.progress or {}).get(key))
            if active.cancelled or active.signals or key in self._state.claims.by_key:
                notice = Notice(
                    key, fence, cancelled=active.cancelled, signals=loaded(active.signals), forced=active.forced
                )
                notice.permits = self._state.claims.granted_to(key)
                self._effects.notify(renewal.worker, notice)

    def sweep(self, now: int, monotonic: int) -> None:
        leases, probe = {}, None
        # A runner counts its lease from when the start was written, which a stalled journal can put off.
        unwritten = {launch.fence for launch in self._effects.batch.launches}
        for key, active in self._state.lanes.active.items():
            if not active.fence or active.fence in unwritten:
                continue
            lease = self._leases.get(active.fence) or _Lease(monotonic + active.lease - active.silent)
            leases[active.fence] = lease
            silent = min(monotonic - lease.ends, 0) + active.lease
            if silent > max(active.lease * _NOTABLE_SILENCE, active.silent):
                self._state.lanes.silence(key, silent)
            if lease.probe is None and monotonic > lease.ends and now > active.held_until:
                lease.probe = probe = probe or self._state.seqnos.next()
        self._leases = leases
        self.activities = {fence: each for fence, each in self.activities.items() if fence in leases}
        if probe:
            self._effects.send(outgoing("control", "", Probe(probe, "control")))

    def probe_returned(self, seqno: int, now: int) -> None:
        for key, active in list(self._state.lanes.active.items()):
            lease = self._leases.get(active.fence)
            if lease is None or lease.probe is None or lease.probe > seqno:
                continue
            if now > active.held_until:
                self._scheduler.lose_run(key, now)
            else:
                lease.probe = None
