"""Messages that the partition owes, kept until the broker confirms them."""

from collections.abc import Iterator, Sequence
from typing import Any

from inturn.machine.state.changes import Part, journaled
from inturn.wire.envelope import Outgoing
from inturn.wire.journal import Change


class Outbox(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.messages: dict[int, Outgoing] = {}
        self.bytes = 0

    @journaled("send")
    def add(self, serial: int, fields: Sequence[Any]) -> None:
        message = self.messages[serial] = Outgoing(*fields)
        self.bytes += len(message.text)

    @journaled("sent")
    def confirm(self, serials: list[int]) -> None:
        for serial in serials:
            self.bytes -= len(self.messages.pop(serial).text)

    def snapshot(self) -> Iterator[Change]:
        return (("send", *item) for item in self.messages.copy().items())
