"""What partitions answer: outcomes, and the status of jobs, keys and partitions."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer

from inturn.wire.fields import Priority
from inturn.wire.masking import HIDE_URLS, hide_urls_within

FinalState = Literal["succeeded", "failed", "cancelled", "expired"]
UnfinishedState = Literal["scheduled", "queued", "running", "waiting", "retrying"]
JobState = Literal[UnfinishedState, FinalState]
FINAL_STATES: tuple[FinalState, ...] = ("succeeded", "failed", "cancelled", "expired")
_PAUSE = "Names the key's own pause, if it has one. Give it to a resume, so that this ends no later pause."


class Relative(BaseModel):
    key: str
    id: str


class Labelled(BaseModel):
    """What a job was submitted with. Secrets are masked."""

    args: dict[str, Any] | None = Field(default=None, description="Null if they are not at hand.")
    args_count: int | None = Field(default=None, description="How many it has, with those that are omitted.")
    omitted_args: list[str] = Field(default=[], description="The first names of those that are too long to show here.")
    meta: dict[str, Any] | None = None
    priority: Priority | None = None
    tenant: str | None = None
    submitter: str | None = Field(default=None, description='A token\'s name, "user NAME" or "client NAME".')
    parent: Relative | None = Field(default=None, description="The job that submitted it.")


class Outcome(Labelled):
    """How a job ended."""

    key: str
    id: str | None = Field(description="Null only for a message that could not be read.")
    job: str | None = None
    state: FinalState
    result: Any = None
    error: str | None = None
    forgotten: bool = Field(default=False, description="The result or error is no longer kept.")


class Refusal(BaseModel):
    """The answer to a request that could not be met."""

    refused: Literal["not_found", "busy", "conflict"]
    error: str


class StepStatus(BaseModel):
    step: str
    state: str
    at: datetime
    error: Annotated[str | None, HIDE_URLS] = Field(default=None, description="Only in the archive.")


class ChildrenStatus(BaseModel):
    count: int
    unfinished: int
    waiting_for: list[Relative] = Field(description="The first of those that have not ended.")


class KeptValue(BaseModel):
    value: Annotated[Any, HIDE_URLS] = None
    expires: datetime | None = None


class JobStatus(Labelled):
    key: str
    id: str
    job: str | None = None
    state: JobState
    reason: str | None = Field(default=None, description="Why it waits.")
    step: str | None = None
    progress: Annotated[str | None, HIDE_URLS] = Field(
        default=None, description="What its running code last gave `ctx.progress`."
    )
    attempt: int | None = Field(default=None, description="The one under way or next, once one has failed.")
    worker: str | None = None
    due: datetime | None = None
    started: datetime | None = None
    since: datetime | None = Field(default=None, description="When it entered this state.")
    until: datetime | None = Field(default=None, description="Its next try, or the end of its wait.")
    error: Annotated[str | None, HIDE_URLS] = Field(default=None, description="Its last error.")
    result: Any = None
    forgotten: bool = Field(default=False, description="The result or error is no longer kept.")
    cancelling: bool = False
    diverged: bool = Field(default=False, description="Its replay does not match what it did before.")
    mismatch: str | None = Field(default=None, description="If it has diverged, the name of that one mismatch.")
    unread: bool = Field(default=False, description="If it exists, it is still in the broker's backlog.")
    children: ChildrenStatus | None = Field(default=None, description="Until it ends, if it has submitted any.")
    signals: list[str] = Field(default=[], description="The names of the signals that it waits for.")
    signal_numbers: dict[str, int] = Field(default={}, description="For each, which signal of that name it would be.")
    steps: list[StepStatus] = Field(default=[], description="With history: the latest, in order.")
    step_count: int | None = Field(default=None, description="With history: how many it has made in all.")
    omitted_result_chars: int | None = Field(
        default=None, description="The length of a result that is too long for a list. The job's own status has it."
    )


def as_listed(job: JobStatus) -> JobStatus:
    """Only a job's own status and its outcome give its result as it is."""
    return job if job.result is None else job.model_copy(update={"result": hide_urls_within(job.result)})


ListedJob = Annotated[JobStatus, AfterValidator(as_listed)]


class KeyStatus(BaseModel):
    key: str
    state: Literal["idle", "paused", "queued", "running", "waiting", "retrying"]
    known: bool = Field(default=True, description="False if it has no job, no state and no job that ended lately.")
    near: list[str] = Field(default=[], description="With history, or from a pause: known keys like an unknown one.")
    paused: bool = False
    pause: str | None = Field(default=None, description=_PAUSE)
    paused_by: ListedJob | None = Field(default=None, description="The job whose failure or forced cancel paused it.")
    skipped: ListedJob | None = Field(default=None, description="From a resume: the job that was its `paused_by`.")
    reason: str | None = Field(default=None, description="Why the queued jobs wait.")
    running: JobStatus | None = Field(default=None, description="The job that holds the key.")
    queued: list[JobStatus] = Field(default=[], description="The first jobs behind it, in order.")
    queued_count: int = 0
    scheduled: list[JobStatus] = Field(default=[], description="The first delayed jobs, in due order.")
    scheduled_count: int = 0
    finished: list[ListedJob] = Field(default=[], description="With history: the latest to end, last first.")
    finished_count: int = Field(default=0, description="With history: how many ended jobs it remembers.")
    unread: bool = Field(default=False, description="More jobs may be in the broker's backlog.")
    partition: int
    values: dict[str, KeptValue] = Field(default={}, description="What its jobs keep in `ctx.state`.")
    memo: Annotated[Any, PlainSerializer(hide_urls_within)] = Field(
        default=None, description="What a schedule or campaign keeps under this key."
    )


class JobPage(BaseModel):
    jobs: list[ListedJob]
    next: str | None = Field(default=None, description="Pass it as `after` for the next page.")
    unread: bool = Field(default=False, description="More may be in a backlog that its partition has not read yet.")


class CancelReport(BaseModel):
    """What `cancel_where` did, or in a dry run would do."""

    count: int = Field(description="Jobs that were cancelled. Those that had begun may still run `finally` steps.")
    unread: bool = Field(description="A backlog is still being read. Its matches are cancelled too, but not counted.")
    unchecked: int = Field(
        description="Delayed jobs from version 0.1, whose arguments are not known. They are left alone."
    )


LISTED_JOBS = 20


class LimitUser(BaseModel):
    key: str
    id: str | None
    job: str


class LimitStatus(BaseModel):
    """A limit that is in use, for one of its values."""

    name: str
    own: bool = Field(description="It is the `concurrency` and `rate` of the job of this name.")
    value: str | None
    concurrency: int | None = None
    held: int = 0
    holders: list[LimitUser] = Field(default=[], description="The first 20.")
    rate: int | None = Field(default=None, description="The most attempts in `period` seconds.")
    period: float | None = None
    attempts: int = Field(default=0, description="Those that count toward the rate now.")
    slowed_until: datetime | None = Field(default=None, description="The end of a RetryAfter.")
    waiting: int = Field(description="Jobs and calls that wait for a permit which includes this limit.")
    waiters: list[LimitUser] = Field(description="Up to 20 of them.")


class LimitPage(BaseModel):
    limits: list[LimitStatus]
    next: str | None = Field(default=None, description="Pass it as `after` for the next page.")


class StuckKey(BaseModel):
    key: str
    queued: int
    reason: str | None
    diverged: bool = False
    paused: bool = False
    pause: str | None = Field(default=None, description=_PAUSE)
    job: str | None = Field(default=None, description="The name of the job that holds the key, or that paused it.")
    id: str | None = None
    state: JobState | None = None
    since: datetime | None = Field(default=None, description="When the job that paused it ended.")
    step: str | None = None
    attempt: int | None = None
    error: Annotated[str | None, HIDE_URLS] = Field(default=None, description="The start of that job's last error.")


class StuckPage(BaseModel):
    keys: list[StuckKey]
    total: int = Field(description="On all pages.")
    next: str | None = Field(default=None, description="Pass it as `after` for the next page.")


class TenantStatus(BaseModel):
    tenant: str | None = Field(description="Null for the jobs that have none.")
    jobs: dict[UnfinishedState, int] = Field(description="By state. Delayed jobs count once they are due.")


class TenantReport(BaseModel):
    tenants: list[TenantStatus] = Field(description="Those with the most jobs first.")
    total: int = Field(description="How many tenants have jobs, listed or not.")
    uncounted: int = Field(description="Jobs that are left out, since a partition counts only its first 50,000.")


class Unplaced(BaseModel):
    """Jobs that wait because no running worker has their name and their tag."""

    job: str
    tag: str | None
    keys: int = Field(description="How many keys have such a job first.")
    reason: str


class PartitionStatus(BaseModel):
    partition: int
    partitions: int
    owner: str
    paused: bool
    jobs: dict[JobState, int] = Field(description="Unfinished jobs that the owner has read, by state.")
    unread: int = Field(description="Jobs that the owner has from the broker but has not read yet.")
    mailboxes: int
    paused_keys: int
    full: bool = Field(description="It holds all that its worker's memory allows, so its backlog is not being read.")
    overflowed: int = Field(default=0, description="Queued jobs whose bodies wait in its overflow queue.")
    short_of_memory: bool = Field(default=False, description="Jobs wait to begin until its worker has room for them.")
    diverged: int = Field(default=0, description="Jobs whose replay does not match what they did before.")
    unplaced: list[Unplaced] = []
    stuck_count: int = Field(default=0, description="All its stuck keys, of which `stuck` lists some.")
    stuck: list[StuckKey] = Field(
        description="The keys of diverged jobs, then the paused or blocked keys with the most jobs behind them."
    )


def all_unplaced(partitions: list[PartitionStatus]) -> list[Unplaced]:
    """Those with the most keys first."""
    merged: dict[tuple[str, str | None], Unplaced] = {}
    for each in (each for partition in partitions for each in partition.unplaced):
        merged.setdefault((each.job, each.tag), each.model_copy(update={"keys": 0})).keys += each.keys
    return sorted(merged.values(), key=lambda each: -each.keys)
