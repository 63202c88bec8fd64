"""What workers tell each other, and anyone who asks for their status, on `<app>.workers`."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

from inturn_topology import partition_of

# The routing key that every worker binds. Each also binds its own id.
EVERYONE = "all"
ROLL_CALL = b'{"op":"roll_call"}'


class Profile(BaseModel):
    """What a worker can run, besides the names of its jobs."""

    tags: list[str]
    policies: dict[str, dict[str, Any]]


class Heartbeat(BaseModel):
    op: Literal["beat"] = "beat"
    worker: str
    owned: list[int]
    leaving: bool = False
    joining: bool = False
    """Asks the others to answer at once."""
    timed: bool = False
    """Sent by the clock, not because something changed."""
    jobs: list[str] | None = None
    """The job names it knows. Sent only now and then, as they never change."""
    profile: Profile | None = None
    """Sent with `jobs`."""
    size: int | None = None
    """Its slots."""


class ArchiveStatus(BaseModel):
    lag: int
    """The age in seconds of the oldest record that the worker has been sent and has not stored."""
    dropped: int
    """Records that its partitions have dropped since it started."""
    problem: str | None = None
    database: str = ""
    """A digest of the place that its URL names."""


class WorkerStatus(BaseModel):
    """A worker's answer to a roll call."""

    worker: str
    peers: list[str]
    """Every worker it can hear, itself included, so the caller knows when all have answered."""
    version: str
    started: int
    clock: int
    partitions: int
    owned: list[int]
    leaving: bool
    concurrency: int
    running: int
    finished: dict[str, int]
    """Jobs that ended in its partitions since it started, by state."""
    jobs: list[str]
    tags: list[str] = []
    problems: list[str]
    history: ArchiveStatus | None = None
    """None if it has no archive."""
    held: list[int] = []
    """Those of its partitions whose journal cannot be used. The first `problems` say why, in the same order."""
    setting_arguments: dict[str, list[str]] | None = None
    """By job, its arguments that are named like one of `SHARED_NAMES`."""
    subscriptions: dict[str, list[tuple[str, str]]] = {}
    """Each one's bindings, as an exchange and a key."""


def all_workers(replies: list[dict[str, Any]]) -> bool:
    """Whether these answers to a roll call are all that will come."""
    return {reply["worker"] for reply in replies} >= {peer for reply in replies for peer in reply["peers"]}


def why_held(workers: Iterable[WorkerStatus], key: str) -> str | None:
    """None unless the key's partition is held."""
    for worker in workers:
        if worker.held and (number := partition_of(key, worker.partitions)) in worker.held:
            return worker.problems[worker.held.index(number)]
    return None
