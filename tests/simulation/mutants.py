"""The core with one safeguard taken out. If the simulation passed these, it would prove nothing."""

from dataclasses import replace

from inturn.machine.leases import Leases
from inturn.machine.limiter import Limiter
from inturn.partition.epochs import Epochs
from inturn.partition.history import History
from inturn.partition.journal import Journal


def marker_sent_before_the_consumer_is_active(patch):
    async def at_once(self):
        pass

    def end_the_history_at_the_marker(self, header, delivery):
        if header.id == self._marker and self._history:
            self._history.add = lambda *_: None
        take_poke(self, header, replace(delivery, redelivered=False))

    take_poke = Journal._take_poke
    patch.setattr(Journal, "_wait_until_active", at_once)
    patch.setattr(Journal, "_take_poke", end_the_history_at_the_marker)


def history_ordered_without_parents(patch):
    def chain(self):
        whole = sorted((entry for entry in self.entries.values() if entry.is_whole), key=lambda e: e.header.position)
        snapshots = [entry for entry in whole if entry.header.kind == "snapshot"][-1:]
        start = snapshots[0].header.position if snapshots else (0, 0)
        commits = {e.header.position: e for e in whole if e.header.kind == "commit" and e.header.position > start}
        return [*snapshots, *commits.values()]

    patch.setattr(History, "chain", chain)


def history_trusted_as_it_is_delivered(patch):
    async def any_will_do(self, chain):
        pass

    patch.setattr(Epochs, "require_latest", any_will_do)


def lease_expired_without_a_probe(patch):
    sweep = Leases.sweep

    def sweep_and_expire(self, now, monotonic):
        sweep(self, now, monotonic)
        self.probe_returned(self._state.seqnos.last, now)

    patch.setattr(Leases, "sweep", sweep_and_expire)


def permits_forgotten_at_a_takeover(patch):
    take_over = Limiter.take_over

    def forget_and_take_over(self, now):
        for token in list(self._state.held):
            self._state.release(token)
        take_over(self, now)

    patch.setattr(Limiter, "take_over", forget_and_take_over)
    # It shows only while one job holds a limit and another waits for it.
    patch.setattr("tests.simulation.workload.JOBS", ("holding", "limited"))
