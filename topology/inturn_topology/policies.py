"""Which settings of a policy defeat a queue's safety arguments.

Where a queue has both an argument and a policy, RabbitMQ takes:

    delivery-limit                                        the policy, unless it is negative
    consumer-timeout, message-ttl, expires, max-length*   the lower
    overflow, delayed-retry-type                          the policy
    dead-letter-*                                         the argument

Where it has no argument, the policy applies.
"""

from collections.abc import Mapping
from typing import Any

from inturn_topology.plan import Queue

# A limit this high that rejects is a host's guard against a full disk, as on Amazon MQ. It loses nothing.
_ROOMY = {"max-length": 1_000_000, "max-length-bytes": 1_000_000_000}


def harms(queue: Queue, policy: Mapping[str, Any]) -> dict[str, str]:
    """What each harmful setting of a queue's effective policy does to it."""
    return {name: harm for name, value in policy.items() if (harm := _harm(queue.arguments, policy, name))}


def _harm(arguments: Mapping[str, Any], policy: Mapping[str, Any], name: str) -> str | None:
    own, value = arguments.get(f"x-{name}"), policy[name]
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
        case "max-length" | "max-length-bytes" if (
            policy.get("overflow", arguments.get("x-overflow")) != "reject-publish"
        ):
            return "the oldest messages are discarded once a queue is that long"
        case "max-length" | "max-length-bytes" if value < min(_ROOMY[name], own or _ROOMY[name]):
            return "messages are rejected once a queue is that long, which ordinary work can reach"
        case "delayed-retry-type" if value != "disabled" and policy.get("delayed-retry-min"):
            return "what a stopped worker had not finished comes back late, behind newer messages"
        case "overflow" if "x-max-length-bytes" in arguments and value != own:
            return "the oldest messages are discarded once the queue is full, and nobody counts them"
        case "overflow" if own is not None and value != own:
            return "expiring messages, such as delayed jobs, can be lost on their way to the next queue"
        case "dead-letter-routing-key" if "x-dead-letter-exchange" in arguments:
            return "delayed jobs and expired messages lose their key"
    return None
