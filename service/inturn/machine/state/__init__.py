"""Everything a partition knows that must outlive its owner."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from inturn.machine.state.bulk_cancels import BulkCancels
from inturn.machine.state.changes import Part, ident_of
from inturn.machine.state.claims import Claims
from inturn.machine.state.delays import Delays
from inturn.machine.state.job_names import JobNames
from inturn.machine.state.keys import Keys
from inturn.machine.state.lanes import Lanes, mark_as_format_1
from inturn.machine.state.limiters import FormerLimiters, Limiter
from inturn.machine.state.mailboxes import Mailboxes
from inturn.machine.state.messages import OldBacklog, Outbox, ResizeBacklog
from inturn.machine.state.parts import Incomplete
from inturn.machine.state.recent import Recent
from inturn.machine.state.sequence import SequenceNumbers
from inturn.machine.state.signals import EarlySignals
from inturn.machine.state.tokens import Tokens
from inturn.machine.state.values import Values
from inturn.machine.state.waiters import Waiters
from inturn.wire.journal import Change
from inturn.wire.scratch import Text


class State:
    def __init__(self, keep: Callable[[Text], Text] = lambda text: text) -> None:
        """`keep` may move a large value out of memory."""
        self.log: list[Change] = []
        self.seqnos = SequenceNumbers(self.log)
        self.lanes = Lanes(self.log, keep)
        self.overflow = self.lanes.overflow
        self.keys = Keys(self.log)
        self.recent = Recent(self.log)
        self.tokens = Tokens(self.log)
        self.values = Values(self.log)
        self.early_signals = EarlySignals(self.log)
        self.delays = Delays(self.log)
        self.waiters = Waiters(self.log)
        self.bulk_cancels = BulkCancels(self.log)
        self.mailboxes = Mailboxes(self.log, keep)
        self.job_names = JobNames(self.log)
        self.claims = Claims(self.log)
        self.limiter = Limiter(self.log)
        self.former_limiters = FormerLimiters(self.log)
        self.outbox = Outbox(self.log)
        self.resize_backlog = ResizeBacklog(self.log)
        self.old_backlog = OldBacklog(self.log)
        self.incomplete = Incomplete(self.log, keep)
        self._parts = [part for part in vars(self).values() if isinstance(part, Part)]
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

    def upgrade(self) -> None:
        """Call it after a history's last entry of format 1. It is not journaled, as every replay does the same."""
        logged = len(self.log)
        for key, reservation in list(self.delays.reserved.items()):
            self.start_reserved(key, reservation.due)
        self.old_backlog.set(True)
        del self.log[logged:]
        for active in self.lanes.active.values():
            if "code" not in active.records:
                self.lanes.histories.store(active, mark_as_format_1({}, active.started))

    def take_changes(self) -> list[Change]:
        self.seqnos.save()
        self.overflow.save()
        changes = self.log.copy()
        self.log.clear()
        return changes

    def snapshot(self) -> Iterator[Change]:
        return chain.from_iterable([part.snapshot() for part in self._parts])
