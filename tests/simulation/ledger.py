"""What the steps and the clients saw. The checker reads nothing of the workers' own."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Span:
    """One execution of a step. Times are virtual seconds."""

    number: int
    key: str
    job_id: str
    step: str
    fence: int
    worker: int
    clock: int
    began: float
    ended: float | None = None
    completed: bool = False


@dataclass
class Return:
    """A job's code got a step's result, so the step is recorded."""

    span: int
    at: float
    worker: int
    spans_before: int


@dataclass(eq=False)
class Order:
    """A job that a client submitted."""

    key: str
    id: str
    job: str
    args: dict
    delay: float | None = None
    urgent: bool = False
    not_before: int = 0
    confirmed: bool = False
    cancel_asked: bool = False
    cancelled_asleep: bool = False
    outcome: Any = None


@dataclass
class Ledger:
    orders: list[Order] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    returns: list[Return] = field(default_factory=list)
    callbacks: list[str] = field(default_factory=list)
    """What each waiting client or job was given."""
    trails: dict[str, list] = field(default_factory=lambda: defaultdict(list))
    """What the steps of each generated job recorded."""
    marks: list[tuple[str, str, int, str]] = field(default_factory=list)
    """What the steps of the workflows did: a kind, a key, a number and the idempotency key."""
    workflows: dict[str, Any] = field(default_factory=dict)
    fired: list[str] = field(default_factory=list)
    firings: list[tuple[str, int]] = field(default_factory=list)
    """Of those fired, each time that the at-most-once step ran."""
    sends: list[tuple[str, int, str]] = field(default_factory=list)
    pauses: list[tuple[int, int]] = field(default_factory=list)
    """From when to when the schedule that was made at run time was certainly paused or deleted."""
    campaigns: list[Any] = field(default_factory=list)
    freezes: list[tuple[int, float, float]] = field(default_factory=list)
    deaths: dict[int, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
