"""What an inturn app keeps in RabbitMQ: its names, its plan, and how to declare it."""

from inturn_topology.delays import DELAY_QUEUE_SECONDS, delay_seconds_for
from inturn_topology.errors import TopologyError
from inturn_topology.names import DEFAULT_PARTITIONS, KEY_HEADER, MAX_PARTITIONS, Names
from inturn_topology.ring import partition_of, partitions_of

__all__ = [
    "DEFAULT_PARTITIONS",
    "DELAY_QUEUE_SECONDS",
    "KEY_HEADER",
    "MAX_PARTITIONS",
    "Names",
    "TopologyError",
    "delay_seconds_for",
    "partition_of",
    "partitions_of",
]
