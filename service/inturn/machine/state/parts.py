"""Messages of which only some parts have come."""

from collections.abc import Callable, Iterator

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.wire.journal import Change
from inturn.wire.scratch import Text


class Incomplete(Part):
    def __init__(self, log: list[Change], keep: Callable[[Text], Text]) -> None:
        super().__init__(log)
        self.bodies: dict[str, dict[int, Text]] = {}
        """By the ident of a message's key and id, and by number. Each is one character a byte."""
        self._keep = keep

    @journals_itself("part")
    def add(self, ident: str, number: int, body: Text) -> None:
        self.bodies.setdefault(ident, {})[number] = body = self._keep(body)
        self._log.append(("part", ident, number, body))

    @journaled("unpart")
    def drop(self, ident: str) -> None:
        del self.bodies[ident]

    def snapshot(self) -> Iterator[Change]:
        return iter([("part", ident, *each) for ident, bodies in self.bodies.items() for each in bodies.items()])
