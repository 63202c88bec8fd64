"""Owning a partition: its journal, its inboxes and its outbox, around the state machine."""

from inturn.partition.outbox import Audience
from inturn.partition.partition import Partition
from inturn.partition.site import Site
from inturn.partition.slots import Slots

__all__ = ["Audience", "Partition", "Site", "Slots"]
