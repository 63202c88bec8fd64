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
    """inturn's headline figure is at least `factor` times that of the best peer in a group."""

    factor: float
    group: str


class Limit(NamedTuple):
    """inturn's figure is at most this: in every run if it is 0, else in the median."""

    figure: str
    most: float


class AtLeast(NamedTuple):
    figure: str
    least: float


Target = Ratio | Limit | AtLeast


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    measure: Callable[[Trial], Figures]
    columns: tuple[Column, ...]  # the first is the headline, which is charted if there are peers
    targets: tuple[Target, ...]
    runs: int = 3
    method: str = ""
    by_default: bool = True


RSS = Column("rss_mb", "Worker peak RSS, MB")
