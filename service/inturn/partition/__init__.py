"""Owning a partition: its journal, its inboxes and its outbox, around the state machine."""

from inturn.partition.context import PartitionContext
from inturn.partition.partition import Partition
from inturn.partition.slots import Slots

__all__ = ["Partition", "PartitionContext", "Slots"]
