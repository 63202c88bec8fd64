"""What an inturn app keeps in RabbitMQ: its names, its plan, and how to declare it."""

from inturn_topology.errors import TopologyError
from inturn_topology.names import DEFAULT_PARTITIONS, KEY_HEADER, MAX_PARTITIONS, Names
from inturn_topology.ring import partition_of, partitions_of
from inturn_topology.rungs import RUNGS, rung_for

__all__ = [
    "DEFAULT_PARTITIONS",
    "KEY_HEADER",
    "MAX_PARTITIONS",
    "RUNGS",
    "Names",
    "TopologyError",
    "partition_of",
    "partitions_of",
    "rung_for",
]
