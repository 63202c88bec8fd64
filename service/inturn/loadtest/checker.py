"""Read what the steps recorded, and check it without asking the service."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from inturn.loadtest.recorder import ROW

CLOCK_GRAIN_MS = 1  # due times are kept in whole milliseconds


class Step(NamedTuple):
    key: int
    place: int
    step: int
    began: float
    ended: float


@dataclass(frozen=True)
class CheckResult:
    expected: int
    finished: int
    order_faults: int = 0
    early: int = 0
    strays: int = 0
    """Steps of jobs that nobody submitted, or callbacks that reached the wrong waiter."""
    repeats: int = 0
    """No fault by themselves: an interrupted step runs again."""

    @property
    def lost(self) -> int:
        return self.expected - self.finished

    @property
    def passed(self) -> bool:
        return not (self.lost or self.order_faults or self.early or self.strays)


class Record:
    """The reading side of one process's file of rows."""

    def __init__(self, path: Path, expected_steps: int) -> None:
        self.path = path
        self._read = 0
        with path.open("wb") as file:
            file.truncate(ROW.size * (2 * expected_steps + 1))  # the spare half is for repeats

    def holds(self, rows: int) -> bool:
        with self.path.open("rb", buffering=0) as file:
            file.seek((rows - 1) * ROW.size)
            return any(file.read(ROW.size))

    def count(self) -> int:
        """How many rows there are by now. It reads only what is new."""
        with self.path.open("rb") as file:
            file.seek(self._read * ROW.size)
            while any(file.read(ROW.size)):
                self._read += 1
        return self._read

    def steps(self) -> list[Step]:
        with self.path.open("rb") as file:
            return [Step(*row) for row in ROW.iter_unpack(file.read(self.count() * ROW.size)) if row[-1]]


class Tally:
    """The reading side of a campaign's file, which all the workers share."""

    def __init__(self, path: Path, items: int) -> None:
        self.path, self.items = path, items
        path.write_bytes(bytes(items))

    def count(self) -> int:
        return self.items - self.path.read_bytes().count(0)

    def check(self) -> CheckResult:
        counts = self.path.read_bytes()
        reached = self.items - counts.count(0)
        return CheckResult(self.items, reached, repeats=sum(counts) - reached)


def first_runs(steps: Iterable[Step]) -> list[Step]:
    """Leave out the repeats of a step."""
    first: dict[tuple[int, int, int], Step] = {}
    for step in sorted(steps, key=lambda step: step.began):
        first.setdefault(step[:3], step)
    return list(first.values())


def order_faults(steps: Iterable[Step], steps_per_job: int) -> int:
    """Count the jobs with a step that began before every earlier step of their key, repeats included, had ended."""
    faulty = set()
    key, previous, seen, latest_end = None, None, 0, 0.0
    for step in sorted(steps):
        if step.key != key:
            key, seen, latest_end = step.key, 0, 0.0
        seen += step[:3] != previous
        an_earlier_step_is_missing = seen <= step.place * steps_per_job + step.step
        if an_earlier_step_is_missing or step.began < latest_end:
            faulty.add((step.key, step.place))
        previous, latest_end = step[:3], max(latest_end, step.ended)
    return len(faulty)


def check_steps(steps: Sequence[Step], due: Mapping[tuple[int, int], float], steps_per_job: int) -> CheckResult:
    """`due` has, for each job's key and place, the time before which it must not start."""
    ours = [step for step in steps if step[:2] in due and step.step < steps_per_job]
    firsts = first_runs(ours)
    ran = dict.fromkeys(due, 0)
    for step in firsts:
        ran[step[:2]] += 1
    return CheckResult(
        expected=len(due),
        finished=sum(count == steps_per_job for count in ran.values()),
        order_faults=order_faults(ours, steps_per_job),
        early=sum(step.step == 0 and step.began < due[step[:2]] - CLOCK_GRAIN_MS / 1000 for step in firsts),
        strays=len(steps) - len(ours),
        repeats=len(ours) - len(firsts),
    )


def percentile(ordered: Sequence[float], percent: float) -> float:
    return ordered[min(int(len(ordered) * percent / 100), len(ordered) - 1)]
