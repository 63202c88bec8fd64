"""Unread messages that a resize took out of the inboxes. They are older than any that are there now."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from inturn.machine.state.changes import Part, journaled
from inturn.wire.envelope import Delivery, Outgoing, Properties, Target
from inturn.wire.journal import Change


class Carried(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.inboxes: dict[Target, deque[tuple[Outgoing, str | None]]] = {"jobs": deque(), "control": deque()}

    def take(self, inbox: Target) -> Delivery:
        message, fault = self.inboxes[inbox][0]
        self._drop(inbox)
        return Delivery(0, False, message.key, message.body, Properties(**message.properties), fault)

    @journaled("carry")
    def add(self, fields: Sequence[Any], fault: str | None) -> None:
        message = Outgoing(*fields)
        self.inboxes[message.to].append((message, fault))

    @journaled("uncarry")
    def _drop(self, inbox: Target) -> None:
        self.inboxes[inbox].popleft()

    def snapshot(self) -> Iterator[Change]:
        return (("carry", *each) for each in [*self.inboxes["control"], *self.inboxes["jobs"]])
