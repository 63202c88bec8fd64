"""Where schedules and campaigns keep their state, and what a client is shown of it."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from inturn.wire.errors import InvalidRequest, did_you_mean
from inturn.wire.fields import whole_number_as_text
from inturn.wire.masking import HIDE_URLS
from inturn.wire.submission import INTERNAL
from inturn.wire.values.packing import MASK, pack_arguments

# They travel with every batch of items, and with every firing.
MAX_ARGS_BYTES = 64 * 1024
# With a firing's time and a job's name, a label still fits an id or a key.
MAX_LABEL_BYTES = 100
# The signal that pauses, resumes or cancels a run.
COMMAND_SIGNAL = "steer"
# The signal that tells a batch to begin no further item, and to hand the rest back.
HALT = "halt"
# For state that is kept in the broker. A field's stored name is its alias, if it has one. tests/formats pins them.
STORED = ConfigDict(validate_by_name=True, serialize_by_alias=True)

CampaignKind = Literal["campaign", "rollout"]
CampaignEnding = Literal["succeeded", "failed", "cancelled", "expired", "aborted"]
CampaignState = Literal["idle", "counting", "running", "pausing", "paused", "stopping", CampaignEnding]


def campaign_key(name: str, instance: str | None = None) -> str:
    """Without an instance, also the name of the job that coordinates its runs. No campaign's name has a slash."""
    return f"{INTERNAL}campaign.{name}" + ("" if instance is None else f"/{instance}")


def split_campaign_key(key: str) -> tuple[str, str | None]:
    name, _, instance = key.removeprefix(campaign_key("")).partition("/")
    return name, instance or None


def batch_job(name: str) -> str:
    return f"{INTERNAL}batch.{name}"


def item_job(name: str) -> str:
    """The job of a failed item's dead letter."""
    return f"{INTERNAL}item.{name}"


def run_in(job: str | None, args: Any) -> str | None:
    """The campaign's run that a submission of an item or of a batch belongs to."""
    match args:
        case {"run": str(run)} if job and job.startswith(item_job("")):
            return run
        case {"terms": {"run": str(run)}} if job and job.startswith(batch_job("")):
            return run
    return None


def dry_run_key(name: str) -> str:
    return f"{INTERNAL}dry-run.{name}"


def unknown_campaign(name: str, app: str, known: Collection[str]) -> str:
    hint = did_you_mean(name, known) or f" It has: {', '.join(known) or 'none'}."
    return f'No campaign or rollout named "{name}" in app "{app}".{hint}'


def checked_label(label: object, field: str) -> str:
    """The name of a schedule that is made at run time, or of a campaign's instance."""
    text = whole_number_as_text(label)
    if not (isinstance(text, str) and text.isprintable() and text == text.strip()):
        raise InvalidRequest(f'"{field}" takes printable text with no space at either end, or a whole number.', field)
    if not 0 < len(text.encode()) <= MAX_LABEL_BYTES:
        raise InvalidRequest(f'"{field}" must be 1 to {MAX_LABEL_BYTES} bytes long.', field)
    return text


def packed_arguments(args: Mapping[str, Any] | BaseModel | None) -> dict[str, Any]:
    """Those of a run, or of a schedule that is made at run time."""
    packed = pack_arguments(args, public=True, reparsed=True)
    json = to_json(packed)
    if any(masked.encode() in json for masked in (f'"{MASK}"', f"={MASK}", f"//{MASK}@")):
        raise InvalidRequest("An argument is masked with asterisks, as a status shows it. Give its real value.", "args")
    if (size := len(json)) > MAX_ARGS_BYTES:
        raise InvalidRequest(f"The arguments take {size:,} bytes; the limit is {MAX_ARGS_BYTES:,}.", "args")
    return packed


class ScheduleStatus(BaseModel):
    name: str
    kind: Literal["job", CampaignKind]
    state: Literal["active", "paused", "failing", "held", "overdue"] = "active"
    problem: str | None = Field(default=None, description="Why it is failing, held or overdue.")
    failures: int = Field(default=0, description="How many of its latest firings have failed, in a row.")
    in_code: bool = Field(default=True, description="The app's code declares it, so it can only be paused.")
    version: str | None = Field(default=None, description="Give it to a change, so that this reaches no later one.")
    cron: str
    timezone: str
    job: str | None = None
    key: str | None = None
    campaign: str | None = None
    instance: str | None = None
    args: Annotated[dict[str, Any], HIDE_URLS] = {}
    expires: str | None = None
    next: datetime | None = Field(description="Null while it is paused.")
    last: datetime | None = None
    last_id: str | None = Field(default=None, description="The id of the job or run that the last firing started.")


class CampaignStatus(BaseModel):
    """A campaign's current or latest run. Sent, failed, retrying, skipped and pending add up to `audience`."""

    name: str
    instance: str | None = None
    kind: CampaignKind = "campaign"
    state: CampaignState = "idle"
    id: str | None = None
    dry_run: bool = False
    at: datetime | None = Field(default=None, description="The firing time.")
    args: Annotated[dict[str, Any], HIDE_URLS] = {}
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
    app_paused: bool = Field(default=False, description="It has not ended, and waits for the app to be resumed.")
    rate: float | None = Field(default=None, description="Items a second: lately, or over the run once it has ended.")
    seconds_left: float | None = None
    slowed_until: datetime | None = Field(default=None, description="The end of a wait that RetryAfter asked for.")
    error: str | None = Field(default=None, description="Why it stopped, or else the latest error.")

    @property
    def is_active(self) -> bool:
        return self.state in ("counting", "running", "pausing", "paused", "stopping")
