"""What a machine asks its owner to do. None of it may happen before the batch's changes are committed."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

from inturn.machine.launch import Launch
from inturn.machine.remote import Give
from inturn.machine.state import State
from inturn.machine.state.lanes import Active
from inturn.machine.state.overflow import Summary
from inturn.wire.envelope import Address, Outgoing, reply
from inturn.wire.internal import Notice
from inturn.wire.journal import Change


class LotToStore(NamedTuple):
    """For the overflow queue. Give it to `Machine.lot_stored` once the broker has confirmed it."""

    number: int
    summary: Summary
    content: bytes


class LogLine(NamedTuple):
    level: Literal["info", "warning", "error"]
    event: str
    fields: dict[str, Any]


@dataclass(slots=True)
class Batch:
    changes: list[Change] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    given: list[tuple[str, Give]] = field(default_factory=list)
    """Each answer to another worker's `Take`, with that worker's id."""
    reserved: list[tuple[str, int]] = field(default_factory=list)
    """The key and fence of each start that is reserved in it."""
    sends: list[tuple[int | None, Outgoing]] = field(default_factory=list)
    """Each with its seqno in the outbox, or None if losing it does no harm."""
    notices: list[tuple[str, Notice]] = field(default_factory=list)
    lots: list[LotToStore] = field(default_factory=list)
    dropped_lots: list[str] = field(default_factory=list)
    """The ids of stored lots that hold no job any more."""
    logs: list[LogLine] = field(default_factory=list)
    ended: list[tuple[str, str]] = field(default_factory=list)
    """The name and state of each job that ended."""
    forgets_ids: bool = False
    """Jobs that ended earlier would run again if their messages came again."""

    @property
    def has_effects(self) -> bool:
        return bool(self.launches or self.given or self.sends or self.notices or self.logs or self.ended)


class Effects:
    """Collects the batch in the making."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.batch = Batch()
        self.committed = Batch()
        """Effects whose changes were committed earlier."""

    def take(self, *, committed: bool) -> Batch:
        if committed:
            batch, self.committed = self.committed, Batch()
            return batch
        batch, self.batch = self.batch, Batch()
        batch.changes, overflow = self._state.take_changes(), self._state.overflow
        batch.dropped_lots, overflow.dropped_ids = overflow.dropped_ids, []
        return batch

    def send(self, message: Outgoing) -> None:
        seqno = self._state.seqnos.next()
        self._state.outbox.add(seqno, message)
        self.batch.sends.append((seqno, message))

    def send_once(self, message: Outgoing) -> None:
        """It skips the journal, so a crash may lose it."""
        self.batch.sends.append((None, message))

    def reply(self, address: Address | None, body: bytes) -> None:
        if address:
            self.send(reply(address, body))

    def answer(self, address: Address | None, view: dict[str, Any], *, must_arrive: bool = False) -> None:
        """The answer to a mere question skips the journal. If a crash loses it, the client asks again."""
        if address:
            message = reply(address, orjson.dumps(view))
            if message.to == "reply" and not must_arrive:
                self.send_once(message)
            else:
                self.send(message)

    def refuse(self, address: Address | None, code: Literal["not_found", "busy", "conflict"], error: str) -> None:
        self.answer(address, {"refused": code, "error": error}, must_arrive=True)

    def notify(self, worker: str, notice: Notice) -> None:
        self.batch.notices.append((worker, notice))

    def revoke_kept(self, key: str, active: Active) -> None:
        """Tell the worker that keeps a waiting job's coroutine, if one does, that it will not go on."""
        if active.wait and active.wait.fence:
            self.notify(active.worker, Notice(key, active.wait.fence, revoked=True))

    def log(self, level: Literal["info", "warning", "error"], event: str, **fields: Any) -> None:
        self.batch.logs.append(LogLine(level, event, fields))
