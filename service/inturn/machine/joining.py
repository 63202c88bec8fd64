"""Joins the messages that come in parts. The parts are journaled, since the owner can change between two of them."""

from inturn.machine.effects import Effects
from inturn.machine.events import PartArrived
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of, split_ident
from inturn.wire.envelope import Delivery
from inturn.wire.parts import joined

# A sender sends all the parts at once, and all of them again until they are confirmed. So what stays incomplete
# through this much time with nothing left to read is a repeat or is from a sender that died.
_ABANDONED_MS = 60 * 60_000


class Joining:
    def __init__(self, state: State, effects: Effects) -> None:
        self._incomplete = state.incomplete
        self._effects = effects
        self._idle_ms = 0
        """Summed over the times when nothing was unread, which on a busy partition are short."""
        self._swept_idle_at: int | None = None
        self._idle_since: dict[str, int] = {}

    def add(self, event: PartArrived) -> Delivery | None:
        """The message, once it is whole."""
        key, label, delivery = event
        ident = ident_of(key, label.message)
        self._idle_since.pop(ident, None)
        others = self._incomplete.bodies.get(ident, {})
        if label.number in others:
            return None
        if len(others) + 1 < label.total:
            self._incomplete.add(ident, label.number, delivery.body.decode("latin-1"))
            return None
        if others:
            self._incomplete.drop(ident)
        bodies = {number: str(text).encode("latin-1") for number, text in others.items()}
        return joined(delivery, bodies | {label.number: delivery.body})

    def sweep(self, monotonic: int, *, has_unread: bool) -> None:
        before, self._swept_idle_at = self._swept_idle_at, None if has_unread else monotonic
        if has_unread:
            return
        self._idle_ms += 0 if before is None else monotonic - before
        for ident in list(self._incomplete.bodies):
            if self._idle_ms - self._idle_since.setdefault(ident, self._idle_ms) > _ABANDONED_MS:
                del self._idle_since[ident]
                self._incomplete.drop(ident)
                self._effects.log("warning", "incomplete_message_dropped", key=split_ident(ident)[0])
