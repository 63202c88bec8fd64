"""The archive's questions and answers."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from inturn.wire.envelope import checked_key
from inturn.wire.errors import InturnError
from inturn.wire.fields import JobId, JobName, Request, Tenant
from inturn.wire.limits import MAX_PAGE
from inturn.wire.status import FinalState, JobStatus, StepStatus

# Short enough for an index.
Name = Annotated[str, Field(max_length=255)]
ActionKind = Literal[
    "pause", "resume", "cancel", "retry", "signal", "cancel_where", "pause_app", "resume_app",
    "put_schedule", "pause_schedule", "resume_schedule", "delete_schedule",
    "retry_dead", "drop_dead", "run_campaign", "pause_campaign", "resume_campaign", "cancel_campaign",
]  # fmt: skip


class HistoryOff(InturnError):
    """No archive is set up."""


class HistoryUnavailable(InturnError):
    """The archive's database cannot be used just now."""


class Search(Request):
    key: Annotated[str | None, BeforeValidator(lambda key: None if key is None else checked_key(key))] = None
    since: int | None = None
    before: int | None = None
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)
    after: str | None = None


class JobSearch(Search):
    id: JobId = None
    job: JobName | None = None
    state: FinalState | None = None
    tenant: Tenant = None
    submitter: Name | None = None
    meta: dict[str, Any] = Field(default={}, max_length=10)


class ActionSearch(Search):
    action: ActionKind | None = None
    by: Name | None = None


class ArchivedStep(StepStatus):
    result: Any = Field(default=None, description="What it returned, with secrets masked.")
    omitted_result_chars: int | None = Field(default=None, description="The length of one that is left out.")


class ArchivedJob(JobStatus):
    """One ending of a job. A job that was retried has one for each."""

    ref: str = Field(description="Names this ending in the archive.")
    ended: datetime
    steps: list[ArchivedStep] = Field(default=[], description="The latest, in order.")  # type: ignore[assignment]
    retries: int = Field(default=0, description="How often an operator had retried it.")


class HistoryPage(BaseModel):
    jobs: list[ArchivedJob] = Field(description="The latest to end first.")
    next: str | None = Field(default=None, description="Pass it as `after` for the next page.")


class Action(BaseModel):
    """Something that an operator did."""

    at: datetime
    action: str
    by: str | None = Field(default=None, description='A token\'s name, "user NAME" or "client NAME".')
    key: str | None = None
    id: str | None = None
    details: dict[str, Any] = {}


class ActionPage(BaseModel):
    actions: list[Action] = Field(description="The latest first.")
    next: str | None = Field(default=None, description="Pass it as `after` for the next page.")
