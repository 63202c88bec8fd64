"""Reports AMQP priorities. RabbitMQ reorders jobs by them, and keeps no record from which to undo that."""

from collections.abc import Callable, Sequence

import structlog

from inturn.wire.envelope import Delivery
from inturn_topology import KEY_HEADER

log = structlog.get_logger()

_KEYS_KEPT = 2_000
_REMEDY = "Publish with no AMQP priority. In Spring AMQP, which sets 0, call setPriority(null)."


class PriorityCheck:
    """Watches one jobs queue."""

    def __init__(self, alert: Callable[[str, str], None]) -> None:
        self.latest: int | None = None
        """The priority that a probe needs to stay behind the jobs, as far as those read so far tell."""
        self._alert = alert
        self._by_key: dict[str, int | None] = {}
        self._has_warned = False

    def see(self, deliveries: Sequence[Delivery]) -> None:
        if len(self._by_key) > _KEYS_KEPT:
            self._by_key.clear()
        if not self._has_warned and {each.priority for each in deliveries} <= {None}:
            self._by_key.update(dict.fromkeys([each.key for each in deliveries]))
            return
        for delivery in deliveries:
            # What inturn sends straight to the queue has no publisher's priority.
            if KEY_HEADER not in delivery.properties.headers:
                self._see(delivery.key, delivery.priority)

    def _see(self, key: str, priority: int | None) -> None:
        self.latest = priority
        if priority is not None and not self._has_warned:
            self._has_warned = True
            problem = "A key's jobs keep their order only if they all have the same AMQP priority."
            log.warning("amqp_priority", key=key, priority=priority, problem=problem, remedy=_REMEDY)
        before, self._by_key[key] = self._by_key.get(key, priority), priority
        if before != priority:
            shown = " and ".join("none" if each is None else str(each) for each in (before, priority))
            self._alert(
                "priorities_mixed",
                f'Jobs of key "{key}" came with the AMQP priorities {shown}. RabbitMQ delivers the higher first, '
                f"so they can run out of order. {_REMEDY}",
            )
