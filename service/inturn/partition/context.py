"""What the partitions of one worker share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from inturn.machine import Launch, Memory, Remote, WorkerInfo
from inturn.partition.buffer import MessageBuffer
from inturn.partition.outcome_feed import OutcomeSampler
from inturn.partition.pace import ReadBudget, WindowCount
from inturn.partition.rounds import CommitRounds
from inturn.partition.slots import Slots
from inturn.wire.internal import Internal, Notice
from inturn_topology import Names


class ReportTarget(Protocol):
    """A partition, as the runs that it starts see it."""

    @property
    def number(self) -> int: ...

    @property
    def is_here(self) -> bool: ...

    def tell(self, key: str, message: Internal, on_durable: Callable[[], None]) -> None: ...


class Runs(Protocol):
    def launch(self, launches: Sequence[Launch], target: ReportTarget, proved: float, /) -> None:
        """Run these. Their leases date from `proved`, on the event loop's clock."""

    def disown(self, launches: Sequence[Launch], partition: int) -> None:
        """These starts may be in the journal, but will never run here."""

    def give_back(self, partition: int, key: str, fence: int, until: int = 0) -> None:
        """The same for a start that has taken no slot. Its job may start again at `until`."""

    def forward(self, partition: int, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        """Send a run's message to the partition's next owner."""


@dataclass(slots=True)
class PartitionContext:
    names: Names
    partitions: int
    worker: WorkerInfo
    slots: Slots
    runs: Runs
    clock: Callable[[], int]
    notify: Callable[[str, Notice], None]
    send: Callable[[str, Remote], None]
    """To another worker. It may be lost."""
    alert: Callable[[str, str], None]
    """Report a fault that an operator has to hear of: an event name, and a message with the remedy."""
    repair: Callable[[], None]
    """Declare the topology again."""
    memory: Memory
    history_linger: float = 0.5
    """How long records for the archive wait for others to share a message with."""
    history_dropped: int = 0
    buffer: MessageBuffer = field(init=False)
    read_budget: ReadBudget = field(default_factory=ReadBudget)
    sampler: OutcomeSampler = field(default_factory=OutcomeSampler)
    rounds: CommitRounds = field(default_factory=CommitRounds)
    starts: WindowCount = field(default_factory=WindowCount)
    ended: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Jobs that ended here, by name and state."""
    logged: Counter[str] = field(default_factory=Counter)
    """The lines that its partitions have logged, by event."""

    def __post_init__(self) -> None:
        self.buffer = MessageBuffer(self.memory.queued_share * self.partitions, self.alert)
