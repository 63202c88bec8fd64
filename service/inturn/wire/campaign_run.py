"""The stored state of a campaign's run. It is its key's memo, so it is committed with whatever the run sends.

Every item that has been read is in one place: the backlog, a child job, or a final count.
"""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from inturn.wire.recurring import STORED, CampaignKind, CampaignState, CampaignStatus
from inturn.wire.times import from_instant
from inturn.wire.values.packing import without_types

Stop = Literal["cancelled", "expired", "aborted"]

_RATE_WINDOW_MS = 10_000


class Chunk(BaseModel):
    """Items in one of the coordinator's records."""

    serial: int
    left: int
    singly: bool = False
    """Each is to be a batch of its own."""


class Child(BaseModel):
    """A job that has items: a batch, a wait before their retry, or a device's job."""

    model_config = STORED

    key: str
    items: int
    retries: int = 0
    tasks: Annotated[int, Field(alias="lanes")] = 0
    """Its part of the concurrency."""
    has_share: Annotated[bool, Field(alias="seated")] = False
    """It holds one of the equal shares of the rate."""
    is_wait: bool = False
    gave_back: bool = False
    """The items that it gave back early have been taken."""


class Position(BaseModel):
    """How far one pass through the source has come."""

    model_config = STORED

    cursor: str | None = None
    pages: int = 0
    items: int = 0
    seen: list[str] = []
    """Digests of the latest cursors."""
    checkpoint: Annotated[str | None, Field(alias="landmark")] = None
    """The digest of an ever older cursor, which reveals a cycle of any length."""
    first: str | None = None
    """The digest of the first cursor, which reveals a source that starts over before anything is sent twice."""
    exhausted: bool = False


class Sample(NamedTuple):
    """How many items had been sent or had failed by a time."""

    at: int
    done: int


class Command(BaseModel):
    """An operator's signal to a run. It counts only if the run has taken just so many before it."""

    model_config = STORED

    verb: Literal["pause", "resume", "cancel"]
    run: str
    after: Annotated[int, Field(alias="turn")]


class CampaignRun(BaseModel):
    model_config = STORED

    id: str
    job: str
    """The job that coordinates it. A run that is resumed after failing gets a new one."""
    at: int
    args: dict[str, Any]
    instance: str | None = None
    timezone: str | None = None
    """That of the schedule which fired it, if that is not the campaign's own."""
    started: int
    deadline: int | None
    dry_run: bool
    ended: int | None = None
    tokens: dict[str, str] = {}
    """The digests of the latest idempotency keys, each with the id of the run that it started."""

    counting: bool
    total: int | None = None
    position: Position = Position()
    reading: bool = False
    read_attempts: int = 0
    first_read_failure: int = 0
    read_again_at: int = 0
    source_failed: bool = False

    commands: Annotated[int, Field(alias="turn")] = 0
    """Counts the commands taken, so that one which comes twice is taken once."""
    paused: bool = False
    stop: Stop | None = None
    slowed_until: int = 0
    error: str | None = None

    serial: int = 0
    backlog: list[Chunk] = []
    children: dict[int, Child] = {}
    shares_free_at: Annotated[list[int], Field(alias="rests")] = []
    """Under a rate: when each share that was released may be used again."""
    calls_per_task: Annotated[float, Field(alias="items_per_lane")] = 2
    wave: int = 0
    waves: int | None = None
    submitted: int = 0

    sent: int = 0
    failed: int = 0
    skipped: int = 0
    retrying: int = 0
    samples: Annotated[list[Sample], Field(alias="marks")] = []

    status: CampaignStatus | None = None
    previous: CampaignStatus | None = None

    @property
    def read(self) -> int:
        return 0 if self.counting else self.position.items

    @property
    def queued(self) -> int:
        return sum(chunk.left for chunk in self.backlog)

    @property
    def settled(self) -> int:
        return self.sent + self.failed + self.skipped

    @property
    def state(self) -> CampaignState:
        if self.ended is not None:
            return self.stop or ("failed" if self.source_failed else "succeeded")
        if self.stop:
            return "stopping"
        if self.paused:
            return "paused" if all(child.is_wait for child in self.children.values()) else "pausing"
        return "counting" if self.counting else "running"

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def note_error(self, error: str | None) -> None:
        """An item's error gives way to the reason for stopping."""
        if error and not (self.stop or self.source_failed):
            self.error = error

    def publish(self, name: str, kind: CampaignKind, now: int) -> CampaignStatus:
        audience = max(self.position.items, self.total or 0)
        rate = self._rate(now)
        has_estimate = self.total is not None and self.state == "running"
        self.status = CampaignStatus(
            name=name,
            instance=self.instance,
            kind=kind,
            state=self.state,
            id=self.id,
            dry_run=self.dry_run,
            at=from_instant(self.at),
            args=without_types(self.args),
            started=from_instant(self.started),
            ended=None if self.ended is None else from_instant(self.ended),
            audience=audience,
            total=None if self.total is None else audience,
            sent=self.sent,
            failed=self.failed,
            retrying=self.retrying,
            skipped=self.skipped,
            pending=audience - self.settled - self.retrying,
            wave=self.waves and self.wave + 1,
            waves=self.waves,
            rate=rate,
            seconds_left=(audience - self.settled) / rate if rate and has_estimate else None,
            slowed_until=from_instant(self.slowed_until) if self.slowed_until > now and not self.ended else None,
            error=self.error,
        )
        return self.status

    def _rate(self, now: int) -> float | None:
        done = self.sent + self.failed
        if self.ended is not None:
            since, before = self.started, 0
        elif self.state != "running":
            self.samples = []
            return None
        else:
            if not self.samples or (now - self.samples[-1].at >= _RATE_WINDOW_MS and done > self.samples[-1].done):
                self.samples = [*self.samples[-1:], Sample(now, done)]
            since, before = self.samples[0]
        return (done - before) * 1000 / (now - since) if now > since and done > before else None
