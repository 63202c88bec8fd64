"""Which jobs return large results, which nobody knows before one of them has run.

A runner hands back the first run of such a job, with the size to expect. Its partition starts it again once the
worker's memory has room for that.
"""

from typing import NamedTuple

from inturn.machine import Launch
from inturn.wire.internal import Suspend

LARGE_BYTES = 32_768
_REMEMBERED_SECONDS = 600


class _Seen(NamedTuple):
    size: int
    at: float


class LargeResults:
    def __init__(self) -> None:
        self.by_name: dict[str, _Seen] = {}

    def note(self, name: str, size: int, now: float) -> None:
        """The step results of a job have come to this size."""
        seen = self.by_name.get(name)
        if seen is None or size >= seen.size or now - seen.at > _REMEMBERED_SECONDS / 2:
            self.by_name[name] = _Seen(size, now)

    def hand_back(self, launch: Launch, now: float) -> Suspend | None:
        seen = self.by_name.get(launch.job.name)
        if seen is None or not launch.is_first or launch.cancelled:
            return None
        if now - seen.at > _REMEMBERED_SECONDS:
            del self.by_name[launch.job.name]
            return None
        return Suspend("queued", "waiting for memory for its results", until=0, needs=seen.size)
