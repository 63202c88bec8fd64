"""Finds and forwards the messages that the broker's ring has put in the wrong partition."""

from collections.abc import Iterable

from inturn.machine import Event, is_about_a_key
from inturn.wire.envelope import Delivery, Outgoing, Target
from inturn.wire.stored import PROPERTIES
from inturn_topology import partitions_of

_KEYS_KEPT_PER_APP = 50_000


class RoutingCheck:
    def __init__(self, partition: int, partitions: int) -> None:
        self.placed: dict[str, int] = {}
        """The partition of each key that was seen lately."""
        self._partition = partition
        self._partitions = partitions

    def is_misrouted(self, event: Event, upcoming: Iterable[Delivery] = ()) -> bool:
        """The keys of the upcoming deliveries are placed with its own, as many together cost far less."""
        key, placed = event.key, self.placed
        if not is_about_a_key(event):
            return False
        if key not in placed:
            if len(placed) > _KEYS_KEPT_PER_APP // self._partitions:
                placed.clear()
            placed |= partitions_of({key, *[each.key for each in upcoming]}.difference(placed), self._partitions)
        return placed[key] != self._partition


def forwarded(key: str, delivery: Delivery, to: Target) -> Outgoing:
    # The broker's own headers describe the way here, and not all of them fit in JSON.
    headers = {
        name: value
        for name, value in delivery.properties.headers.items()
        if isinstance(value, str | int) and (name.startswith("x-inturn-") or not name.startswith("x-"))
    }
    return Outgoing.of(to, key, delivery.body, **PROPERTIES.write(delivery.properties._replace(headers=headers)))
