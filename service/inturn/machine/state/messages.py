"""Messages that the journal keeps: those still to be sent, and those still to be read after a resize."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.wire.envelope import Delivery, Outgoing, Target
from inturn.wire.journal import Change
from inturn.wire.stored import PROPERTIES, read_outgoing, write_outgoing


class Outbox(Part):
    """Messages that the partition owes, kept until the broker confirms them."""

    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.messages: dict[int, Outgoing] = {}
        self.bytes = 0

    @journals_itself("send", None, read_outgoing)
    def add(self, seqno: int, message: Outgoing) -> None:
        self._log.append(("send", seqno, write_outgoing(message)))
        self.messages[seqno] = message
        self.bytes += len(message.text)

    @journaled("sent")
    def confirm(self, seqnos: list[int]) -> None:
        for seqno in seqnos:
            self.bytes -= len(self.messages.pop(seqno).text)

    def snapshot(self) -> Iterator[Change]:
        return (("send", seqno, write_outgoing(message)) for seqno, message in self.messages.copy().items())


class OldBacklog(Part):
    """Whether the jobs queue may still hold what was published before the journal left format 1.

    Clients then sent the runs of campaigns that way, and it took urgent jobs, so all of that is trusted.
    """

    is_unread = False

    @journaled("old_backlog")
    def set(self, is_unread: bool) -> None:
        self.is_unread = is_unread

    def snapshot(self) -> Iterator[Change]:
        return iter([("old_backlog", True)] if self.is_unread else [])


class Unread(NamedTuple):
    message: Outgoing
    fault: str | None


class ResizeBacklog(Part):
    """Unread messages that a resize took out of the inboxes. They are older than any that are there now."""

    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.inboxes: dict[Target, deque[Unread]] = {"jobs": deque(), "control": deque()}

    def take(self, inbox: Target) -> Delivery:
        message, fault = self.inboxes[inbox][0]
        self._drop(inbox)
        return Delivery(0, False, message.key, message.body, PROPERTIES.read(message.properties), fault)

    @journals_itself("carry", read_outgoing)
    def add(self, message: Outgoing, fault: str | None) -> None:
        self._log.append(("carry", write_outgoing(message), fault))
        self.inboxes[message.to].append(Unread(message, fault))

    @journaled("uncarry")
    def _drop(self, inbox: Target) -> None:
        self.inboxes[inbox].popleft()

    def snapshot(self) -> Iterator[Change]:
        unread = [*self.inboxes["control"], *self.inboxes["jobs"]]
        return (("carry", write_outgoing(message), fault) for message, fault in unread)
