"""Messages that the partition owes, kept until the broker confirms them."""

from collections.abc import Iterator

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.wire.envelope import Outgoing
from inturn.wire.journal import Change
from inturn.wire.stored import read_outgoing, write_outgoing


class Outbox(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.messages: dict[int, Outgoing] = {}
        self.bytes = 0

    @journals_itself("send", None, read_outgoing)
    def add(self, serial: int, message: Outgoing) -> None:
        self._log.append(("send", serial, write_outgoing(message)))
        self.messages[serial] = message
        self.bytes += len(message.text)

    @journaled("sent")
    def confirm(self, serials: list[int]) -> None:
        for serial in serials:
            self.bytes -= len(self.messages.pop(serial).text)

    def snapshot(self) -> Iterator[Change]:
        return (("send", serial, write_outgoing(message)) for serial, message in self.messages.copy().items())
