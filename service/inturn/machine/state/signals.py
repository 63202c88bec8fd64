"""Signals for jobs that have not begun."""

from collections.abc import Iterator
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change

# What a signal costs besides its value.
_OVERHEAD = 300


class EarlySignal(NamedTuple):
    name: str
    value: str
    token: str


class EarlySignals(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.by_ident: dict[str, list[EarlySignal]] = {}
        self.bytes = 0

    def has(self, ident: str, token: str) -> bool:
        return any(each.token == token for each in self.by_ident.get(ident, ()))

    @journaled("early_signal")
    def add(self, ident: str, name: str, value: str, token: str = "") -> None:
        self.by_ident.setdefault(ident, []).append(EarlySignal(name, value, token))
        self.bytes += len(value) + _OVERHEAD

    @journaled("unearly_signals")
    def drop(self, ident: str, token: str | None = None) -> None:
        """The one with this token, or with None all of them."""
        signals = self.by_ident[ident]
        self.bytes -= sum(len(each.value) + _OVERHEAD for each in signals if token in (None, each.token))
        if others := [each for each in signals if token not in (None, each.token)]:
            self.by_ident[ident] = others
        else:
            del self.by_ident[ident]

    def snapshot(self) -> Iterator[Change]:
        signals = self.by_ident.items()
        return iter([("early_signal", ident, s.name, s.value, s.token) for ident, kept in signals for s in kept])
