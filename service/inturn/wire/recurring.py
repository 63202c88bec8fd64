"""Where schedules and campaigns keep their state, and what a client is shown of it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from inturn.wire.submission import INTERNAL

# Both a key and a job's name. The key's memo lists the app's schedules and campaigns.
CALENDAR = f"{INTERNAL}calendar"
# The signal that pauses, resumes or cancels a run.
COMMAND_SIGNAL = "steer"
# For state that is kept in the broker. A field's stored name is its alias, if it has one. tests/formats pins them.
STORED = ConfigDict(validate_by_name=True, serialize_by_alias=True)

CampaignKind = Literal["campaign", "rollout"]
CampaignEnding = Literal["succeeded", "failed", "cancelled", "expired", "aborted"]
CampaignState = Literal["idle", "counting", "running", "pausing", "paused", "stopping", CampaignEnding]


def campaign_key(name: str) -> str:
    """Also the name of the job that coordinates its runs."""
    return f"{INTERNAL}campaign.{name}"


def dry_run_key(name: str) -> str:
    return f"{INTERNAL}dry-run.{name}"


class ScheduleStatus(BaseModel):
    name: str
    kind: Literal["job", CampaignKind]
    cron: str
    timezone: str
    job: str | None = None
    key: str | None = None
    next: datetime
    last: datetime | None = None
    last_id: str | None = Field(default=None, description="The id of the job or run that the last firing started.")


class Listing(BaseModel):
    """What the app's code declares. It is the part of the calendar's memo that clients read."""

    schedules: list[ScheduleStatus] = []
    campaigns: dict[str, CampaignKind] = {}


class CampaignStatus(BaseModel):
    """A campaign's current or latest run. Sent, failed, retrying, skipped and pending add up to `audience`."""

    name: str
    kind: CampaignKind = "campaign"
    state: CampaignState = "idle"
    id: str | None = None
    dry_run: bool = False
    at: datetime | None = Field(default=None, description="The firing time.")
    args: dict[str, Any] = {}
    started: datetime | None = None
    ended: datetime | None = None
    audience: int = Field(default=0, description="The total if that is known, otherwise the items read so far.")
    total: int | None = Field(default=None, description="Known from `count=`, or once the source has ended.")
    sent: int = 0
    failed: int = 0
    retrying: int = 0
    skipped: int = 0
    pending: int = 0
    wave: int | None = None
    waves: int | None = None
    rate: float | None = Field(default=None, description="Items a second: lately, or over the run once it has ended.")
    seconds_left: float | None = None
    slowed_until: datetime | None = Field(default=None, description="The end of a wait that RetryAfter asked for.")
    error: str | None = Field(default=None, description="Why it stopped, or else the latest error.")

    @property
    def is_active(self) -> bool:
        return self.state in ("counting", "running", "pausing", "paused", "stopping")
