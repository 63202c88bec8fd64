"""How much memory a worker may plan with."""

from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import ByteSize, TypeAdapter, ValidationError

from inturn.wire.limits import MB

SMALLEST = 16 * MB
_read_size = TypeAdapter(ByteSize).validate_python


def memory_budget(given: int | str | None) -> int:
    """By default half of what there is. The rest is for Python itself and for the jobs' own code."""
    if given is None:
        return max(available_memory() // 2, SMALLEST)
    try:
        size = int(_read_size(given))
    except ValidationError:
        raise ValueError(f'memory takes a size with its unit, such as "512MB" or "2GiB", not {given!r}.') from None
    if size < 16_000_000:
        raise ValueError(f'memory must be at least "16MB", not {given!r}.')
    return size


def available_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit on this process's control group and those above it."""
    limits = [psutil.virtual_memory().total]
    groups = []
    with suppress(OSError):
        groups = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in groups):
        if not controllers or "memory" in controllers.split(","):
            mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            place = Path(group.lstrip("/"))
            for folder in (place, *place.parents):
                # A container sees its own group at the top, and "max" stands for no limit.
                with suppress(OSError, ValueError):
                    limits.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return min(limits)
