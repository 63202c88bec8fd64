"""Who is owed an answer: for a job's outcome, or to a request that may have overtaken its job."""

from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import Any, Literal, NamedTuple

from inturn.machine.state.changes import Part, ident_of, journaled, journals_itself
from inturn.wire.children import parent_at
from inturn.wire.envelope import Address
from inturn.wire.journal import Change
from inturn.wire.limits import MAX_WATCHERS_PER_JOB


class Inquiry(NamedTuple):
    op: Literal["status", "history", "result", "latest_result", "cancel", "signal"]
    """A "latest_result" becomes a "result" once the backlog has been read, which may hold a replacement."""
    key: str
    job_id: str | None
    address: Address | None
    token: str = ""
    """Of a signal."""


def _write_inquiry(inquiry: Inquiry) -> tuple[Any, ...]:
    return inquiry.op, inquiry.key, inquiry.job_id, inquiry.address, *([inquiry.token] if inquiry.token else ())


def _read_inquiry(fields: Sequence[Any]) -> Inquiry:
    op, key, job_id, address, *token = fields
    return Inquiry(op=op, key=key, job_id=job_id, address=address, token=token[0] if token else "")


def replaced(ident: str) -> str:
    """Under this the watchers of a job are kept once a replacement has its ident."""
    return f"{ident}\1"


class Waiters(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.watchers: dict[str, list[Address]] = {}
        self.inquiries: dict[int, Inquiry] = {}
        # The seqno of the latest cancel for each job that has not been read yet.
        self.cancels: dict[str, int] = {}

    @journaled("watch")
    def watch(self, ident: str, address: Address) -> None:
        addresses = self.watchers.setdefault(ident, [])
        if address not in addresses:
            # Clients ask again after each reconnect, so their oldest is the likeliest to be gone. Parents do not.
            addresses.append(address)
            if len(addresses) > MAX_WATCHERS_PER_JOB and (client := next(filterfalse(parent_at, addresses), None)):
                addresses.remove(client)

    @journaled("unwatch")
    def unwatch(self, ident: str, address: Address | None) -> None:
        """Drop one address, or with None all of them."""
        others = [other for other in self.watchers.pop(ident, ()) if address and other != address]
        if others:
            self.watchers[ident] = others

    def set_aside(self, ident: str) -> None:
        """Keep the watchers of a job that has begun apart from those of its replacement."""
        if addresses := self.watchers.get(ident):
            self.unwatch(ident, None)
            for address in addresses:
                self.watch(replaced(ident), address)

    @journals_itself("inquire", None, _read_inquiry)
    def inquire(self, seqno: int, inquiry: Inquiry) -> None:
        self._log.append(("inquire", seqno, _write_inquiry(inquiry)))
        self.inquiries[seqno] = inquiry
        if inquiry.op == "cancel" and inquiry.job_id:
            self.cancels[ident_of(inquiry.key, inquiry.job_id)] = seqno

    @journaled("settle")
    def settle(self, seqno: int) -> None:
        inquiry = self.inquiries.pop(seqno)
        ident = ident_of(inquiry.key, inquiry.job_id or "")
        if self.cancels.get(ident) == seqno:
            del self.cancels[ident]

    def snapshot(self) -> Iterator[Change]:
        changes: list[Change] = [("inquire", seqno, _write_inquiry(each)) for seqno, each in self.inquiries.items()]
        changes += [("watch", ident, to) for ident, addresses in self.watchers.items() for to in addresses]
        return iter(changes)
