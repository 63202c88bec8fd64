"""The partition's one counter. Fences, probes and outgoing messages are numbered from it."""

from collections.abc import Iterator

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change

# More than an owner can hand out without committing.
_UNCOMMITTED = 1 << 22


class SequenceNumbers(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.last = self._saved = 0

    def next(self) -> int:
        self.last += 1
        return self.last

    def skip_ahead(self, now: int) -> None:
        """Pass any seqno that an earlier owner used, even in a journal since resized or deleted."""
        self.last = max(self.last + _UNCOMMITTED, now * 1000)

    def save(self) -> None:
        if self.last != self._saved:
            self._reach(self.last)

    @journaled("serial")
    def _reach(self, seqno: int) -> None:
        self.last = self._saved = max(self.last, seqno)

    def snapshot(self) -> Iterator[Change]:
        return iter([("serial", self.last)])
