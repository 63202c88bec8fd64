"""Which settings of a policy defeat a queue's safety arguments.

Where a queue has both an argument and a policy, RabbitMQ takes:

    delivery-limit                                        the policy, unless it is negative
    consumer-timeout, message-ttl, expires, max-length*   the lower
    overflow                                              the policy
    dead-letter-*                                         the argument

Where it has no argument, the policy applies.
"""

from collections.abc import Mapping
from typing import Any

from inturn_topology.plan import Queue


def harms(queue: Queue, policy: Mapping[str, Any]) -> dict[str, str]:
    """What each harmful setting of a queue's effective policy does to it."""
    return {name: harm for name, value in policy.items() if (harm := _harm(queue.arguments, name, value))}


def _harm(arguments: Mapping[str, Any], name: str, value: Any) -> str | None:
    own = arguments.get(f"x-{name}")
    match name:
        case "delivery-limit" if value >= 0:
            return "messages are discarded after that many handovers or looks"
        case "consumer-timeout" if own is not None and value < own:
            return "owners are cut off from their partitions after that long"
        # A delay queue has its own, and a lower one does no harm: owners send an early body round again.
        case "message-ttl" if own is None:
            return "messages are discarded after that long"
        case "expires":
            return "an unused queue is deleted with all that it holds"
        case "max-length" | "max-length-bytes":
            return "messages are rejected or discarded once a queue is that long"
        case "overflow" if own is not None and value != own:
            return "expiring messages, such as delayed jobs, can be lost on their way to the next queue"
        case "dead-letter-routing-key" if "x-dead-letter-exchange" in arguments:
            return "delayed jobs and expired messages lose their key"
    return None
