"""Read what the steps recorded, and judge it without asking the contender."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bench.recorder import ROW


class Step(NamedTuple):
    key: int
    place: int
    step: int
    began: float
    ended: float


class Record:
    """The harness's side of the recorder's file."""

    def __init__(self, path: Path, expected_steps: int) -> None:
        self.path = path
        path.write_bytes(bytes(ROW.size * (2 * expected_steps + 1)))  # the spare half is for repeats

    def holds(self, rows: int) -> bool:
        with self.path.open("rb", buffering=0) as file:
            file.seek((rows - 1) * ROW.size)
            return any(file.read(ROW.size))

    def steps(self) -> list[Step]:
        return [Step(*row) for row in ROW.iter_unpack(self.path.read_bytes()) if row[-1]]


def first_runs(steps: Iterable[Step]) -> list[Step]:
    """Leave out the repeats of a step."""
    first: dict[tuple[int, int, int], Step] = {}
    for step in steps:
        first.setdefault((step.key, step.place, step.step), step)
    return list(first.values())


def order_faults(steps: list[Step], steps_per_job: int) -> int:
    """Count the jobs with a step that began before every earlier step of their key had ended."""
    faulty = set()
    key, seen, latest_end = None, 0, 0.0
    for step in sorted(first_runs(steps)):
        if step.key != key:
            key, seen, latest_end = step.key, 0, 0.0
        an_earlier_step_is_missing = seen < step.place * steps_per_job + step.step
        if an_earlier_step_is_missing or step.began < latest_end:
            faulty.add((step.key, step.place))
        seen += 1
        latest_end = max(latest_end, step.ended)
    return len(faulty)
