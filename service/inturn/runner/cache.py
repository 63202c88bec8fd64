"""The executions of waiting jobs, kept so that they can go on without a replay."""

from collections import OrderedDict
from typing import NamedTuple

from inturn.machine import Launch
from inturn.runner.execution import Execution
from inturn.wire.limits import MB

_MAX_BYTES = 64 * MB
# Adding up more at every wait would take quadratic time.
_FEW_SIGNALS = 100


class CacheSize(NamedTuple):
    jobs: int
    bytes: int
    """Of the bodies and step results that they hold."""

    @classmethod
    def within(cls, jobs: int, memory: int) -> "CacheSize":
        """A result is there twice, as text and as a value, and leaves only at the next collection of garbage."""
        return cls(jobs, min(memory // 16, _MAX_BYTES))

    def shared_by(self, processes: int) -> "CacheSize":
        return CacheSize(-(-self.jobs // processes), self.bytes // processes)


def size_of(execution: Execution) -> int:
    signals = sum(map(len, execution.run.signals.values())) if len(execution.run.signals) < _FEW_SIGNALS else 0
    return len(execution.job.body) + signals + (execution.history.result_bytes if execution.history else 0)


class _Kept(NamedTuple):
    execution: Execution
    size: int


class Cache:
    def __init__(self, size: CacheSize) -> None:
        self.unwinding: set[Execution] = set()
        self._most, self._most_bytes = size
        # By key. The longest waiting comes first.
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._kept)

    def add(self, execution: Execution) -> bool:
        if not self._most:
            return False
        size = size_of(execution)
        while self._kept and (len(self._kept) >= self._most or self._bytes + size > self._most_bytes):
            self.discard(next(iter(self._kept)))
        self._kept[execution.key] = _Kept(execution, size)
        self._bytes += size
        return True

    def take(self, launch: Launch) -> Execution | None:
        """The execution that this launch continues. Any other of its key is out of date."""
        execution = self._kept[launch.key].execution if launch.key in self._kept else None
        if execution and execution.run.fence == launch.resumes:
            return self._pop(launch.key)
        self.discard(launch.key)
        return None

    def discard(self, key: str, fence: int | None = None) -> None:
        if key in self._kept and fence in (None, self._kept[key].execution.run.fence):
            execution = self._pop(key)
            self.unwinding.add(execution)
            execution.unwind(None)

    def discard_all(self) -> None:
        for key in list(self._kept):
            self.discard(key)

    def _pop(self, key: str) -> Execution:
        execution, size = self._kept.pop(key)
        self._bytes -= size
        return execution
