"""The stored state of schedules, and the requests that change it.

Those that the code declares share the memo of one key, the calendar. One that is made at run time has a key and a
memo of its own. That memo also keeps how the latest firing of the name ended, for both kinds.
"""

from functools import cached_property
from hashlib import blake2b
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from inturn.wire.recurring import STORED, CampaignEnding, CampaignKind
from inturn.wire.submission import INTERNAL

# Both a key and the name of the job that fires the schedules in it.
CALENDAR = f"{INTERNAL}calendar"
# With a schedule's name after it, its key.
SCHEDULE_KEY = f"{INTERNAL}schedule."
# The job that changes a schedule, on the calendar's key or on the schedule's own. A paused app does not hold it.
CHANGE_SCHEDULE = f"{INTERNAL}change-schedule"
# The delayed job that fires a schedule which was made at run time. Its one argument, `at`, is its due time.
TIMER = f"{INTERNAL}schedule-timer"


class Entry(BaseModel):
    """What a schedule submits, and when. For a campaign, `job` is its coordinator and `key` that of the instance."""

    kind: Literal["job", CampaignKind]
    cron: str
    timezone: str
    job: str
    key: str
    args: dict[str, Any] = {}
    expires: int | None = None


class Rule(NamedTuple):
    cron: str
    timezone: str


class ScheduleState(BaseModel):
    rule: Rule
    after: int
    """Firings up to this time have happened, or never will."""
    next: int | None = None
    """The first firing after that. None while it is paused, and in format 1."""
    last: int | None = None
    last_id: str | None = None
    paused: bool = False


class EndedFiring(BaseModel):
    id: str
    state: CampaignEnding
    error: str | None = None
    failures: int = 0
    """How many firings in a row have failed, up to this one."""


class StoredSchedule(BaseModel):
    """The memo of a schedule's own key. For one that the code declares, it has only `ended`."""

    entry: Entry | None = None
    state: ScheduleState | None = None
    timer: str | None = None
    """The id of the delayed job that fires it next. Any other timer is outdated."""
    ended: EndedFiring | None = None
    version: str = "0"
    """It changes whenever `entry` does. A digest of that would let a guess at its arguments be tested."""


class Manifest(BaseModel):
    """What one version of an app's code schedules, in a form that workers of any version can act on."""

    schedules: dict[str, Entry] = {}
    campaigns: dict[str, CampaignKind] = {}

    @cached_property
    def id(self) -> str:
        """A job name that only workers with this manifest know. Workers tell each other the names they know."""
        return f"{INTERNAL}manifest.{blake2b(self.model_dump_json().encode(), digest_size=8).hexdigest()}"


class Version(BaseModel):
    model_config = STORED

    manifest: Manifest
    id: Annotated[str, Field(alias="badge")]
    announced: int
    gone_since: int | None = None


class Calendar(BaseModel):
    versions: list[Version] = []
    progress: dict[str, ScheduleState] = {}
    restarts: int = 0
    """How often a held schedule was started from now. Alarms that rang early can then be set again."""

    @property
    def manifest(self) -> Manifest:
        """The one in force: of those that a live worker has, the last to appear."""
        return next((each.manifest for each in reversed(self.versions) if each.gone_since is None), Manifest())


Verb = Literal["put", "pause", "resume", "delete"]

# The version of a schedule that does not exist.
NO_VERSION = "none"


class ChangeResult(BaseModel):
    memo: str | None = None
    """The schedule's memo after the change. None if there was no such schedule, or the change was refused."""
    error: str | None = None
    field: str | None = None
    conflict: str | None = None
    """Why it was refused, if the schedule is not at the version that was named."""
