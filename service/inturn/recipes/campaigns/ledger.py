"""The state of a campaign's run. It is its key's memo, so it is committed with whatever the run sends.

Every item that has been read is in one place: the backlog, a child job, or a final count.
"""

from typing import Any, Literal

from pydantic import BaseModel

from inturn.wire.recurring import CampaignKind, CampaignState, CampaignStatus
from inturn.wire.times import from_instant
from inturn.wire.values.packing import without_types

Stop = Literal["cancelled", "expired", "aborted"]
# Its place in the audience, the attempts spent, when it first failed or else 0, and its JSON.
Item = tuple[int, int, int, str]

_RATE_WINDOW_MS = 10_000


class Chunk(BaseModel):
    """Items in one of the conductor's records."""

    serial: int
    left: int
    singly: bool = False
    """Each is to be a batch of its own."""


class Child(BaseModel):
    """A job that has items: a batch, a wait before their retry, or a device's job."""

    key: str
    items: int
    retries: int = 0
    lanes: int = 0
    seated: bool = False
    is_wait: bool = False
    gave_back: bool = False
    """The items that it gave back early have been taken."""


class Position(BaseModel):
    """How far one pass through the source has come."""

    cursor: str | None = None
    pages: int = 0
    items: int = 0
    seen: list[str] = []
    """Digests of the latest cursors."""
    landmark: str | None = None
    """The digest of an ever older cursor, which gives away a circle of any length."""
    first: str | None = None
    """The digest of the first cursor, which gives away a source that starts over before anything is sent twice."""
    exhausted: bool = False


class Ledger(BaseModel):
    id: str
    job: str
    """The job that conducts it. A run that is resumed after failing gets a new one."""
    at: int
    args: dict[str, Any]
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

    turn: int = 0
    """Counts the commands taken, so that one which comes twice is taken once."""
    paused: bool = False
    stop: Stop | None = None
    slowed_until: int = 0
    error: str | None = None

    serial: int = 0
    backlog: list[Chunk] = []
    children: dict[int, Child] = {}
    rests: list[int] = []
    """Under a rate: when each seat that was vacated may be used again."""
    items_per_lane: float = 2
    wave: int = 0
    waves: int | None = None
    submitted: int = 0

    sent: int = 0
    failed: int = 0
    skipped: int = 0
    retrying: int = 0
    marks: list[tuple[int, int]] = []
    """Times, and the items settled by then."""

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
            self.marks = []
            return None
        else:
            if not self.marks or (now - self.marks[-1][0] >= _RATE_WINDOW_MS and done > self.marks[-1][1]):
                self.marks = [*self.marks[-1:], (now, done)]
            since, before = self.marks[0]
        return (done - before) * 1000 / (now - since) if now > since and done > before else None
