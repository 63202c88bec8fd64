"""Messages that the broker's ring has put in the wrong partition."""

from inturn.machine.events import Asked, Bad, Event
from inturn.wire.control import PartitionRequest
from inturn.wire.envelope import Delivery, Outgoing, Target
from inturn_topology import partition_of


def is_stray(event: Event, partition: int, partitions: int) -> bool:
    if not event.key or partition_of(event.key, partitions) == partition:
        return False
    # These two concern no key's state, so any partition will do.
    return not isinstance(event, Bad) and not (isinstance(event, Asked) and isinstance(event.request, PartitionRequest))


def forwarded(key: str, delivery: Delivery, to: Target) -> Outgoing:
    # The broker's own headers describe the way here, and not all of them fit in JSON.
    headers = {
        name: value
        for name, value in delivery.properties.headers.items()
        if isinstance(value, str | int) and (name.startswith("x-inturn-") or not name.startswith("x-"))
    }
    return Outgoing.of(to, key, delivery.body, **delivery.properties._replace(headers=headers)._asdict())
