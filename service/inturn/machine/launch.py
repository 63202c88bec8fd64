"""All that a run starts with."""

from dataclasses import dataclass
from typing import NamedTuple

from inturn.wire.internal import Record
from inturn.wire.key_values import KeyValue
from inturn.wire.submission import Job


class Quarantine(NamedTuple):
    """A job suspected of killing workers is cleared by lasting this long. It takes this many quarantine slots."""

    seconds: float
    slots: int


@dataclass(slots=True)
class Launch:
    key: str
    job: Job
    fence: int
    records: dict[str, Record]
    """A record's data may be `Spilled`, which is read only if it is sent on."""
    signals: dict[str, str]
    cancelled: bool
    memo: str | None
    quarantine: Quarantine | None
    resumes: int = 0
    """The `fence` of the suspension that it directly follows."""
    values: dict[str, KeyValue] | None = None
    """The key's state. It is never changed in place."""
    values_are_full: bool = False
    """The partition has no room for more state."""
    permits: dict[str, str] | None = None
    """By slot, the signals of the permits that it has."""
    is_first: bool = False
    """The job has had no run before."""
    is_short: bool = False
    """It has no records and only the latest signals, as its runner is thought to have the rest in its cache."""
    lease_began: float | None = None
    """For a reserved start, when its commit was sent. Any other lease begins with the commit of the launch's batch."""
