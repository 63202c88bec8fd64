"""A worker's budget for the jobs that its partitions hold. The sizes are estimates, on the safe side."""

from typing import NamedTuple

from inturn.machine.state import State
from inturn.wire.limits import MB

# What a job costs besides its body: queued in memory, begun, and as an entry of the overflow.
_QUEUED_BYTES = 600
_BEGUN_BYTES = 1_500
_ENTRY_BYTES = 200
# A body is copied on its way to the journal and back.
_COPIES = 4
# More queued jobs than this in memory would make snapshots and takeovers slow, and gain nothing.
_MOST_QUEUED_BYTES = 16 * MB
SMALL_BODY = 1_024


class _Usage(NamedTuple):
    """One partition's bytes."""

    large: int = 0
    """As `large_bytes` counts them."""
    begun: int = 0
    """All that its jobs which have begun take."""
    total: int = 0
    running: int = 0
    """The large values of its jobs that have a run."""


def queued_bytes(state: State) -> int:
    lanes = state.lanes
    return lanes.bytes - lanes.begun_bytes + (lanes.count - len(lanes.active)) * _QUEUED_BYTES


def large_bytes(state: State) -> int:
    """Of jobs that have begun: the bodies in memory, and the large values that their runs hold."""
    lanes = state.lanes
    return lanes.begun_bytes - lanes.histories.spilled_bodies + lanes.histories.running


class Memory:
    def __init__(self, limit: int, partitions: int) -> None:
        self.limit = limit
        self.queued_share = min(limit // 16, _MOST_QUEUED_BYTES) // partitions
        """Of each partition. It does not grow when a worker owns few, since any worker may come to own them all."""
        self._partitions = partitions
        self._usage: dict[int, _Usage] = {}
        self._large = self._begun = self._running = self.used = 0

    def measure(self, partition: int, state: State) -> None:
        lanes, delays, overflow = state.lanes, state.delays, state.overflow
        large = large_bytes(state)
        begun = large * _COPIES + len(lanes.active) * _BEGUN_BYTES + lanes.histories.in_memory
        in_transit = delays.held_bytes + state.outbox.bytes + overflow.unstored_bytes
        in_transit = in_transit * _COPIES + (len(delays.held) + len(state.outbox.messages)) * _QUEUED_BYTES
        waiting = queued_bytes(state) + overflow.count * _ENTRY_BYTES + overflow.summary_bytes
        self._note(partition, _Usage(large, begun, begun + in_transit + waiting, lanes.histories.running))

    def forget(self, partition: int) -> None:
        self._note(partition, _Usage())

    def has_room_to_begin(self, body: int) -> bool:
        """Large bodies have a smaller budget, so that they cannot shut small jobs out."""
        return self._begun < self.limit // 2 and (body <= SMALL_BODY or self._large + body <= self.limit // 16)

    def has_room_to_resume(self, size: int) -> bool:
        """Only runs count here. Waiting jobs can fill the budget, and it takes a run to end one."""
        return self._running + size <= self.limit // 16

    def is_full(self, partition: int) -> bool:
        """Whether the partition must stop reading. One that holds little goes on, whatever the others hold."""
        return self.used > self.limit and self._usage[partition].total > self.limit // (2 * self._partitions)

    def _note(self, partition: int, usage: _Usage) -> None:
        before, self._usage[partition] = self._usage.get(partition, _Usage()), usage
        self._large += usage.large - before.large
        self._begun += usage.begun - before.begun
        self._running += usage.running - before.running
        self.used += usage.total - before.total
