"""What a case is: a way to measure, the figures that it gives, and their targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from bench.trial import Figures, Trial


class Column(NamedTuple):
    figure: str
    heading: str
    decimals: int = 0


class Ratio(NamedTuple):
    """inturn's headline figure is at least `factor` times that of the best peer in a group, or of a named peer."""

    factor: float
    group: str


class AtMostTimes(NamedTuple):
    """inturn's headline figure, a cost, is at most `factor` times that of the best peer in a group."""

    factor: float
    group: str


class Limit(NamedTuple):
    """inturn's figure is at most this: in every run if it is 0, else in the median."""

    figure: str
    most: float


class AtLeast(NamedTuple):
    figure: str
    least: float


Target = Ratio | AtMostTimes | Limit | AtLeast


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    measure: Callable[[Trial], Figures]
    columns: tuple[Column, ...]  # the first is the headline
    targets: tuple[Target, ...]
    runs: int = 3
    method: str = ""
    by_default: bool = True
    charted: bool = False
    timed: bool = True  # if not, it gives memory and counts, and other work may share the cores


RSS = Column("rss_mb", "Worker peak RSS, MB")
FAULTLESS = (Limit("order_faults", 0), Limit("unfinished", 0))
ROLE_NAMES = {"engine": "Engine", "runner": "Runner", "api": "API", "server": "Broker", "producer": "Producer"}


def cpu_columns(*roles: str, side: str = "", words: str = "") -> tuple[Column, ...]:
    """Processor time for each job. `side` and `words` tell apart the sides of a case that measures twice."""
    return tuple(Column(f"{side}{role}_us", f"{words}{ROLE_NAMES[role]} CPU, µs/job") for role in roles)


def prefixed(side: str, figures: Figures) -> Figures:
    return {f"{side}_{name}": value for name, value in figures.items()}
