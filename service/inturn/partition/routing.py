"""Finds and forwards the messages that the broker's ring has put in the wrong partition."""

from collections.abc import Iterable

import structlog

from inturn.machine import Event, is_about_a_key
from inturn.wire.envelope import Delivery, Outgoing, Target
from inturn.wire.stored import PROPERTIES
from inturn_topology import partition_of, partitions_of
from inturn_topology.ring import PROBE_PREFIX

log = structlog.get_logger()

_KEYS_KEPT_PER_APP = 50_000


class RoutingCheck:
    def __init__(self, partition: int, partitions: int) -> None:
        self.placed: dict[str, int] = {}
        """The partition of each key that was seen lately."""
        self._partition = partition
        self._partitions = partitions
        self._has_warned = False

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

    def was_sent_early(self, key: str) -> bool:
        """Whether a ring that was still being bound explains a misrouted key. If so, that is logged.

        A ring that has lost its last queues looks the same. The workers' probe keys find that one, as they are
        only sent once a ring is whole.
        """
        if key.startswith(PROBE_PREFIX) or partition_of(key, self._partition + 1) != self._partition:
            return False
        if not self._has_warned:
            self._has_warned = True
            problem = "It came before all queues were bound, so the key's next message may have overtaken it."
            log.warning("message_forwarded", key=key, partition=self._partition, problem=problem)
        return True


def forwarded(key: str, delivery: Delivery, to: Target) -> Outgoing:
    # The broker's own headers describe the way here, and not all of them fit in JSON.
    headers = {
        name: value
        for name, value in delivery.properties.headers.items()
        if isinstance(value, str | int) and (name.startswith("x-inturn-") or not name.startswith("x-"))
    }
    return Outgoing.of(to, key, delivery.body, **PROPERTIES.write(delivery.properties._replace(headers=headers)))
