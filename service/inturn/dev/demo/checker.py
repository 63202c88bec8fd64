"""Checking a run by the devices' own records. Nothing that inturn says of itself counts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise, product

from inturn.dev.demo.devices import STEPS, Command, Device


@dataclass
class DemoResult:
    """Each list has a sentence for each fault of its kind."""

    out_of_order: list[str] = field(default_factory=list)
    overlapping: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    repeated: int = 0
    """Steps that ran again because their worker died before recording them. That is allowed."""

    @property
    def faults(self) -> list[str]:
        return [*self.out_of_order, *self.overlapping, *self.missing]


def check_devices(devices: Mapping[str, Device], upgrades: int) -> DemoResult:
    """Every device was sent versions 1 to `upgrades`, in that order."""
    result = DemoResult()
    for name, device in devices.items():
        result.outcomes.update(command.outcome or "unfinished" for command in device.seen)
        for earlier, later in pairwise(device.seen):
            if _place(later) < _place(earlier):
                result.out_of_order.append(f"{name} got {_words(later)} after {_words(earlier)}.")
        result.overlapping += [f"{name} got {_words(each)} while busy." for each in device.seen if each.overlapped]
        settled = Counter(_words(command) for command in device.seen if command.outcome in ("done", "rejected"))
        result.repeated += settled.total() - len(settled)
        expected = (_words(Command(version, step)) for version, step in product(range(1, upgrades + 1), STEPS))
        result.missing += [f"{name} never finished {step}." for step in expected if step not in settled]
    return result


def _place(command: Command) -> tuple[int, int]:
    return command.version, STEPS.index(command.step)


def _words(command: Command) -> str:
    return f"{command.step} of version {command.version}"
