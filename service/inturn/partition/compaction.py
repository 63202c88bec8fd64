"""When a journal is worth a new snapshot."""

from inturn.wire.limits import MB
from inturn.wire.scratch import Scratch

COMPACT_AFTER_BYTES = MB
COMPACT_AFTER_MESSAGES = 10_000
# The whole journal has to fit in the prefetch window, with two snapshots and the commits beside the second.
_MOST_MESSAGES = 40_000
# What a message counts as, when a large snapshot is weighed against many small commits.
_BYTES_PER_MESSAGE = 1_000
# A message that stays unacked keeps all the later Raft log on the broker's disk.
COMPACT_AFTER_SECONDS = 180.0
# A snapshot that is larger than this waits longer in proportion.
_CHEAP_BYTES = 2 * MB


class JournalSize:
    """Weighs what the journal holds against the size of a new snapshot.

    That size is estimated: the last snapshot's, plus what the scratch file's values have grown or shrunk by since.
    """

    def __init__(self, scratch: Scratch, now: float) -> None:
        self._scratch = scratch
        self._snapshot_bytes = self._spilled_then = self._bytes_since = self._messages_since = 0
        self._compacted_at = now

    def add(self, size: int, messages: int) -> None:
        self._bytes_since += size
        self._messages_since += messages

    def snapshot_begun(self) -> None:
        """The state is, at this moment, what the snapshot holds."""
        self._bytes_since = self._messages_since = 0
        self._spilled_then = self._scratch.bytes_held

    def snapshot_ended(self, size: int, now: float) -> None:
        self._snapshot_bytes, self._compacted_at = size, now

    def wants_compaction(self, now: float) -> bool:
        if not self._messages_since:
            return False
        needed = self._snapshot_bytes - self._spilled_then + self._scratch.bytes_held
        garbage = self._snapshot_bytes + self._bytes_since - needed
        return (
            garbage > max(COMPACT_AFTER_BYTES, 2 * needed)
            or self._messages_since > min(max(COMPACT_AFTER_MESSAGES, needed // _BYTES_PER_MESSAGE), _MOST_MESSAGES)
            or now - self._compacted_at > COMPACT_AFTER_SECONDS * max(1, needed / _CHEAP_BYTES)
        )
