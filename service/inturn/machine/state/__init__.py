"""Everything a partition knows that must outlive its owner."""

from collections.abc import Iterable, Iterator
from itertools import chain

from inturn.machine.state.carried import Carried
from inturn.machine.state.changes import ident_of
from inturn.machine.state.delays import Delays
from inturn.machine.state.keys import Keys
from inturn.machine.state.lanes import Lanes
from inturn.machine.state.limiters import Limiters
from inturn.machine.state.mailboxes import Mailboxes
from inturn.machine.state.outbox import Outbox
from inturn.machine.state.recent import Recent
from inturn.machine.state.serials import Serials
from inturn.machine.state.waiters import Waiters
from inturn.wire.journal import Change


class State:
    def __init__(self) -> None:
        self.log: list[Change] = []
        self.serials = Serials(self.log)
        self.lanes = Lanes(self.log)
        self.keys = Keys(self.log)
        self.recent = Recent(self.log)
        self.delays = Delays(self.log)
        self.waiters = Waiters(self.log)
        self.mailboxes = Mailboxes(self.log)
        self.limiters = Limiters(self.log)
        self.outbox = Outbox(self.log)
        self.carried = Carried(self.log)
        self._parts = (
            self.serials,
            self.lanes,
            self.keys,
            self.recent,
            self.delays,
            self.waiters,
            self.mailboxes,
            self.limiters,
            self.outbox,
            self.carried,
        )
        self._appliers = {name: method for part in self._parts for name, method in part.appliers().items()}

    def apply(self, changes: Iterable[Change]) -> None:
        appliers, logged = self._appliers, len(self.log)
        for name, *arguments in changes:
            appliers[name](*arguments)
        # What is replayed is in the journal already.
        del self.log[logged:]

    def start_reserved(self, key: str, now: int) -> None:
        """Take a job whose start an earlier owner reserved to be running."""
        job_id, fence, worker, lease, _ = self.delays.reserved[key]
        self.delays.unreserve(key)
        if job := self.delays.held.get(ident_of(key, job_id)):
            self.delays.drop(ident_of(key, job_id))
            self.lanes.add(key, job)
        self.lanes.start(key, job_id, fence, worker, lease, now)

    def take_changes(self) -> list[Change]:
        self.serials.save()
        changes = self.log.copy()
        self.log.clear()
        return changes

    def snapshot(self) -> Iterator[Change]:
        return chain.from_iterable([part.snapshot() for part in self._parts])
