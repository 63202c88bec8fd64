"""What jobs keep under their key with `ctx.state`."""

from collections.abc import Iterator

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change
from inturn.wire.key_values import KeyValue, size_of


class Values(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.by_key: dict[str, dict[str, KeyValue]] = {}
        self.bytes = 0

    @journaled("value")
    def set(self, key: str, name: str, text: str | None, expires: int | None) -> None:
        """With no text the value is deleted."""
        # A new dict each time, so that a launch or a snapshot can hold on to the old one.
        values = dict(self.by_key.pop(key, ()))
        if old := values.pop(name, None):
            self.bytes -= size_of(name, old)
        if text is not None:
            values[name] = value = KeyValue(text, expires)
            self.bytes += size_of(name, value)
        if values:
            self.by_key[key] = values

    def snapshot(self) -> Iterator[Change]:
        keys = self.by_key.copy().items()
        return (("value", key, name, each.text, each.expires) for key, values in keys for name, each in values.items())
