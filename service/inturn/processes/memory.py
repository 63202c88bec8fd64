"""Makes running out of memory the death of one runner, which halving can then trace to a job."""

import mmap
import os
import traceback
from contextlib import suppress
from pathlib import Path

# EX_OSERR.
OUT_OF_MEMORY_STATUS = 71
_PROBE_BYTES = 16 << 20
_NEARLY_FULL = 0.95


def exit_if_exhausted(error: MemoryError) -> None:
    """Under `ulimit -v` a leak kills nothing, and its errors would spend the attempts of every job in the process."""
    with suppress(MemoryError):
        traceback.clear_frames(error.__traceback__)
    try:
        mmap.mmap(-1, _PROBE_BYTES, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        os._exit(OUT_OF_MEMORY_STATUS)


class GroupLimit:
    """A memory limit at which the kernel kills the whole container, as Kubernetes has it, and not just one process."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._stat: Path | None = None
        with suppress(OSError, ValueError):
            group = (root / "proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
            folder = root / "sys/fs/cgroup" / group
            if int((folder / "memory.oom.group").read_text()):
                self._limit, self._stat = int((folder / "memory.max").read_text()), folder / "memory.stat"

    @property
    def is_near(self) -> bool:
        if self._stat is None:
            return False
        # Unlike cached files, this memory cannot be taken back.
        used = dict(line.split() for line in self._stat.read_text().splitlines())["anon"]
        return int(used) > _NEARLY_FULL * self._limit
