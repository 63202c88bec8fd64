"""The core with one safeguard taken out. If the simulation passed these, it would prove nothing."""

from inturn.machine.leases import Leases
from inturn.partition.history import History
from inturn.partition.journal import Journal


def marker_sent_before_the_consumer_is_active(patch):
    async def at_once(self):
        pass

    patch.setattr(Journal, "_wait_until_active", at_once)


def history_ordered_without_parents(patch):
    def chain(self):
        whole = sorted((entry for entry in self._entries.values() if entry.is_whole), key=lambda e: e.header.position)
        snapshots = [entry for entry in whole if entry.header.kind == "snapshot"][-1:]
        start = snapshots[0].header.position if snapshots else (0, 0)
        commits = {e.header.position: e for e in whole if e.header.kind == "commit" and e.header.position > start}
        return [*snapshots, *commits.values()]

    patch.setattr(History, "chain", chain)


def lease_expired_without_a_probe(patch):
    sweep = Leases.sweep

    def sweep_and_expire(self, now, monotonic):
        sweep(self, now, monotonic)
        self.probe_returned(self._state.seqnos.last, now)

    patch.setattr(Leases, "sweep", sweep_and_expire)
