"""Cancels by filter that are under way. Each stands until the backlog from before it has been read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.machine.state.digests import digests_of, value_digests
from inturn.wire.control import JobFilter
from inturn.wire.envelope import Address
from inturn.wire.journal import Change
from inturn.wire.submission import INTERNAL, Job


class Selector(NamedTuple):
    name: str | None
    key: str | None
    state: str | None
    digests: Sequence[str]
    """Of the tenant and the arguments."""

    @classmethod
    def of(cls, given: JobFilter) -> "Selector":
        return cls(given.job, given.key, given.state, value_digests(given.tenant, given.args or {}))

    def takes_name(self, name: str) -> bool:
        return self.name in (None, name) and not name.startswith(INTERNAL)

    def takes_digests(self, digests: str) -> bool:
        return all(digest in digests for digest in self.digests)

    def takes(self, key: str, job: Job, state: str) -> bool:
        is_candidate = self.key in (None, key) and self.state in (None, state) and self.takes_name(job.name)
        return is_candidate and (not self.digests or self.takes_digests(digests_of(job)))


def _write_selector(selector: Selector) -> tuple[Any, ...]:
    return selector.name, selector.key, selector.state, selector.digests


def _read_selector(fields: Sequence[Any]) -> Selector:
    name, key, state, digests = fields
    return Selector(name=name, key=key, state=state, digests=digests)


@dataclass(slots=True)
class BulkCancel:
    selector: Selector
    address: Address | None
    count: int
    is_answered: bool


class BulkCancels(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.by_seqno: dict[int, BulkCancel] = {}

    def catch(self, key: str, job: Job, state: str, *, at_hand: bool = False) -> bool:
        """Whether one of them wants this job cancelled. If so it is counted.

        One that has been answered wants only jobs from the backlog, and none that is `at_hand`.
        """
        for seqno, cancel in self.by_seqno.items():
            if not (at_hand and cancel.is_answered) and cancel.selector.takes(key, job, state):
                self.add_to_count(seqno, 1)
                return True
        return False

    @journals_itself("bulk_cancel", None, _read_selector)
    def put(self, seqno: int, selector: Selector, address: Address | None, count: int, is_answered: bool) -> None:
        self._log.append(("bulk_cancel", seqno, _write_selector(selector), address, count, is_answered))
        self.by_seqno[seqno] = BulkCancel(selector, address, count, is_answered)

    @journaled("bulk_count")
    def add_to_count(self, seqno: int, more: int) -> None:
        self.by_seqno[seqno].count += more

    @journaled("bulk_end")
    def end(self, seqno: int) -> None:
        del self.by_seqno[seqno]

    def snapshot(self) -> Iterator[Change]:
        cancels = self.by_seqno.items()
        return iter(
            [
                ("bulk_cancel", seqno, _write_selector(c.selector), c.address, c.count, c.is_answered)
                for seqno, c in cancels
            ]
        )
