"""Judging a run by the devices' own records. Nothing that inturn says of itself counts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise, product

from inturn.dev.demo.fleet import STEPS, Command, Device


@dataclass
class Verdict:
    """Each list has a sentence for each fault of its kind."""

    out_of_order: list[str] = field(default_factory=list)
    overlapping: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    endings: Counter[str] = field(default_factory=Counter)
    repeated: int = 0
    """Steps that ran again because their worker died before recording them. That is allowed."""

    @property
    def faults(self) -> list[str]:
        return [*self.out_of_order, *self.overlapping, *self.missing]


def judge(devices: Mapping[str, Device], upgrades: int) -> Verdict:
    """Every device was sent versions 1 to `upgrades`, in that order."""
    verdict = Verdict()
    for name, device in devices.items():
        verdict.endings.update(command.ending or "unfinished" for command in device.seen)
        for earlier, later in pairwise(device.seen):
            if _place(later) < _place(earlier):
                verdict.out_of_order.append(f"{name} got {_words(later)} after {_words(earlier)}.")
        verdict.overlapping += [f"{name} got {_words(each)} while busy." for each in device.seen if each.overlapped]
        settled = Counter(_words(command) for command in device.seen if command.ending in ("done", "rejected"))
        verdict.repeated += settled.total() - len(settled)
        expected = (_words(Command(version, step)) for version, step in product(range(1, upgrades + 1), STEPS))
        verdict.missing += [f"{name} never finished {step}." for step in expected if step not in settled]
    return verdict


def _place(command: Command) -> tuple[int, int]:
    return command.version, STEPS.index(command.step)


def _words(command: Command) -> str:
    return f"{command.step} of version {command.version}"
