"""Applying a run's writes to its key's state, and dropping values when they expire."""

from collections.abc import Mapping

from inturn.machine.state import State
from inturn.machine.timers import Timers
from inturn.wire.internal import ValueWrite

# Nobody waits for a value to be dropped, as readers check its time themselves. So many share one commit.
_DROP_EVERY_MS = 1_000


class KeyValues:
    def __init__(self, state: State) -> None:
        self._values = state.values
        self.timers = Timers()

    def take_over(self) -> None:
        for key in self._values.by_key:
            self._set_timer(key)

    def write(self, key: str, writes: Mapping[str, ValueWrite]) -> None:
        for name, (text, expires) in writes.items():
            self._values.set(key, name, text, expires)
        self._set_timer(key)

    def tick(self, now: int) -> None:
        for key in list(self.timers.due(now)):
            values = self._values.by_key[key].items()
            self.write(key, {name: (None, None) for name, value in values if not value.is_current(now)})

    def _set_timer(self, key: str) -> None:
        times = [value.expires for value in self._values.by_key.get(key, {}).values() if value.expires is not None]
        if times:
            self.timers.set(key, min(times) + -min(times) % _DROP_EVERY_MS)
        else:
            self.timers.clear(key)
