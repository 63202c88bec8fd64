"""What the partitions of one worker share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from inturn.machine import Host, Launch
from inturn.partition.slots import Slots
from inturn.partition.turns import Turns
from inturn.wire.internal import Internal, Notice
from inturn_topology import Names

if TYPE_CHECKING:
    from inturn.partition.outbox import Audience
    from inturn.partition.partition import Partition


class Runs(Protocol):
    def launch(self, launches: Sequence[Launch], home: "Partition", proved: float) -> None:
        """Run these. Their leases date from `proved`, on the event loop's clock."""

    def disown(self, launches: Sequence[Launch], partition: int) -> None:
        """These starts may be in the journal, but will never run here."""

    def give_back(self, partition: int, key: str, fence: int, until: int = 0) -> None:
        """The same for a start that has taken no slot. Its job may start again at `until`."""

    def forward(self, partition: int, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        """Send a run's message to the partition's next owner."""


@dataclass(slots=True)
class Site:
    names: Names
    partitions: int
    host: Host
    slots: Slots
    runs: Runs
    audience: "Audience"
    clock: Callable[[], int]
    notify: Callable[[str, Notice], None]
    alert: Callable[[str, str], None]
    """Report a fault that an operator has to hear of: an event name, and a message with the remedy."""
    repair: Callable[[], None]
    """Declare the topology again."""
    turns: Turns = field(default_factory=Turns)
    ended: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Jobs that ended here, by name and state."""
