"""Unread messages that a resize took out of the inboxes. They are older than any that are there now."""

from collections import deque
from collections.abc import Iterator

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.wire.envelope import Delivery, Outgoing, Target
from inturn.wire.journal import Change
from inturn.wire.stored import PROPERTIES, read_outgoing, write_outgoing


class Carried(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.inboxes: dict[Target, deque[tuple[Outgoing, str | None]]] = {"jobs": deque(), "control": deque()}

    def take(self, inbox: Target) -> Delivery:
        message, fault = self.inboxes[inbox][0]
        self._drop(inbox)
        return Delivery(0, False, message.key, message.body, PROPERTIES.read(message.properties), fault)

    @journals_itself("carry", read_outgoing)
    def add(self, message: Outgoing, fault: str | None) -> None:
        self._log.append(("carry", write_outgoing(message), fault))
        self.inboxes[message.to].append((message, fault))

    @journaled("uncarry")
    def _drop(self, inbox: Target) -> None:
        self.inboxes[inbox].popleft()

    def snapshot(self) -> Iterator[Change]:
        carried = [*self.inboxes["control"], *self.inboxes["jobs"]]
        return (("carry", write_outgoing(message), fault) for message, fault in carried)
