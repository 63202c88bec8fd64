"""The public messages on `<app>.control`, and those on `<app>.partitions`, which reach every partition."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from inturn.wire.errors import InvalidRequest, did_you_mean
from inturn.wire.fields import (
    Flag,
    Instant,
    JobId,
    JobName,
    Meta,
    Millis,
    Request,
    Tenant,
    validated,
    whole_number_as_text,
)
from inturn.wire.limits import MAX_KEY_BYTES, MAX_PAGE, MAX_SIGNAL
from inturn.wire.status import JobState, UnfinishedState
from inturn.wire.values.numbers import write_json

CancelGuard = Literal["not_begun", "diverged"]


class Status(Request):
    """Asks about a job, or without an id about the whole key."""

    op: Literal["status"] = "status"
    id: JobId = None
    history: Flag = Field(default=False, description="Add the key's finished jobs, and each job's steps.")


class Result(Request):
    """Asks for a job's outcome. The reply comes when the job ends."""

    op: Literal["result"] = "result"
    id: JobId
    latest: Flag = Field(default=False, description="After a replace: read the backlog first, as that may hold it.")


class Cancel(Request):
    """Cancels a job. The reply, its status, comes once that is committed."""

    op: Literal["cancel"] = "cancel"
    id: JobId
    force: Flag = Field(default=False, description="If it has begun, end it with no cleanup and pause its key.")
    only_if: CancelGuard | None = Field(default=None, description="Refuse it if the job has begun, or has recovered.")
    started: Instant = Field(default=None, description="From its status. Refuse it if that job has ended.")
    in_order: SkipJsonSchema[Flag] = False
    """It was sent through the jobs queue, so it has overtaken no replacement."""


class Retry(Request):
    """Tries a job that is backing off now, or replays one that has diverged. The reply is its status."""

    op: Literal["retry"] = "retry"
    id: JobId
    accept: Flag = Field(default=False, description="Let it past the one mismatch that its error names.")
    mismatch: str | None = Field(
        default=None,
        max_length=255,
        description="The `mismatch` in its status. With it, a request that is sent twice cannot accept the next one.",
    )


class Pause(Request):
    """Holds a key's jobs back, or lets them go. A job that has begun runs to its end."""

    op: Literal["pause", "resume"]
    pause: str | None = Field(
        default=None, max_length=255, description="The `pause` in the key's status. It is refused if that has changed."
    )


class Expect(Request):
    """Waits for a callback. The routing key is `<source>/<serial>`."""

    op: Literal["expect"] = "expect"
    timeout: Millis = Field(default=60_000, description="One minute if left out.")
    many: Flag = Field(default=False, description="Get a reply for each different callback, until the timeout.")


class Withdraw(Request):
    """Ends the wait that has the same `reply_to` and `correlation_id`: for a callback, or for a job's outcome."""

    op: Literal["withdraw"] = "withdraw"
    id: JobId = None


class Deliver(Request):
    """Delivers a callback with a text body. The routing key is `<source>/<serial>`."""

    op: Literal["deliver"] = "deliver"
    body: str = ""
    content_type: str | None = Field(default=None, max_length=255)


class Signal(Request):
    """Hands a value to a job's `ctx.signal`. The reply is its status. With no id, it steers a campaign's run."""

    op: Literal["signal"] = "signal"
    id: JobId = None
    name: str = Field(min_length=1, max_length=255)
    value: Any = None
    types: SkipJsonSchema[dict[str, Any] | None] = Field(default=None, alias="$types")
    token: Annotated[JobId, Field(description="The same token again is a resend.")] = None
    number: int | None = Field(
        default=None, description="From the job's `signal_numbers`. It is refused unless the job is at that wait."
    )

    @model_validator(mode="after")
    def _is_small(self) -> Self:
        if self.id and (size := len(self.packed)) > MAX_SIGNAL:
            raise ValueError(f"The signal's value is {size:,} bytes as JSON; the limit is {MAX_SIGNAL:,}")
        return self

    @property
    def packed(self) -> bytes:
        return write_json({"value": self.value} | ({"$types": self.types} if self.types else {}))


class Find(Request):
    """Asks each partition for its first matching jobs in order of key and id."""

    op: Literal["find"] = "find"
    state: JobState | None = None
    job: str | None = None
    tenant: Tenant = None
    after: str = ""
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)


class JobFilter(Request):
    """A job has to pass every filter that is given."""

    job: JobName | None = None
    key: Annotated[str | None, BeforeValidator(whole_number_as_text)] = None
    tenant: Tenant = None
    state: UnfinishedState | None = None
    args: dict[str, Any] | None = Field(default=None, description="Arguments that it was submitted with.")

    @model_validator(mode="after")
    def _has_a_filter(self) -> Self:
        if not (self.job or self.key or self.tenant or self.state or self.args):
            raise ValueError("Give a job, key, tenant, state or arguments, so that not every job is cancelled")
        if self.key == "":
            raise ValueError("The key is empty")
        return self


class CancelWhere(JobFilter):
    """Asks each partition to cancel its matching jobs, also those that the broker has confirmed and it has not read."""

    op: Literal["cancel_where"] = "cancel_where"
    dry_run: Flag = Field(default=False, description="Only count them.")
    expires: Instant = Field(default=None, description="A partition that reads the request later does nothing.")


class Memos(Request):
    """Asks each partition for the first memos, in order of key, of its schedules or campaigns."""

    op: Literal["memos"] = "memos"
    prefix: str
    after: str = ""
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)
    keys_only: Flag = False


class ListLimits(Request):
    """Asks each partition for its part of the first limits in use, in order of name and value."""

    op: Literal["limits"] = "limits"
    name: str | None = None
    after: str = ""
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)


class ListStuck(Request):
    """Asks each partition for its first stuck keys, in order of key."""

    op: Literal["stuck"] = "stuck"
    after: str = ""
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)


class CountTenants(Request):
    """Asks each partition how many queued and begun jobs each tenant has."""

    op: Literal["tenants"] = "tenants"


class Near(Request):
    """Asks each partition for the keys that it knows which are most like this one."""

    op: Literal["near"] = "near"
    key: str = Field(max_length=MAX_KEY_BYTES)
    prefix: str = Field(default="", description="Only keys that start with this.")


# The routing key of a note that is about no key.
NOTE_KEY = "inturn.history"


class Note(Request):
    """Tells the archive, if there is one, of an action that no partition sees as such."""

    op: Literal["note"] = "note"
    action: str = Field(min_length=1, max_length=50)
    id: JobId = None
    details: Meta = None
    token: Annotated[JobId, Field(description="The same token again is a resend.")] = None


class Stats(Request):
    """Asks each partition for its counts."""

    op: Literal["stats"] = "stats"


class Place(Request):
    """Asks the partition that it reaches for its number, and so tries a ring."""

    op: Literal["place"] = "place"


class PauseApp(Request):
    """Holds back every key of each partition, or lets them go."""

    op: Literal["pause_app", "resume_app"]


KeyRequest = Status | Result | Cancel | Retry | Pause | Expect | Withdraw | Deliver | Signal | Note
PartitionRequest = Find | ListLimits | ListStuck | CountTenants | Near | CancelWhere | Memos | Stats | Place | PauseApp

_MODELS: dict[str, type[KeyRequest | PartitionRequest]] = {
    "status": Status,
    "result": Result,
    "cancel": Cancel,
    "retry": Retry,
    "pause": Pause,
    "resume": Pause,
    "expect": Expect,
    "withdraw": Withdraw,
    "deliver": Deliver,
    "signal": Signal,
    "find": Find,
    "cancel_where": CancelWhere,
    "memos": Memos,
    "limits": ListLimits,
    "stuck": ListStuck,
    "tenants": CountTenants,
    "near": Near,
    "note": Note,
    "stats": Stats,
    "place": Place,
    "pause_app": PauseApp,
    "resume_app": PauseApp,
}


def read_request(fields: dict[str, Any]) -> KeyRequest | PartitionRequest:
    op = str(fields["op"])[:100]
    if op not in _MODELS:
        raise InvalidRequest(f'Unknown op "{op}".{did_you_mean(op, _MODELS)}', "op")
    request = validated(_MODELS[op], fields)
    if isinstance(request, Result | Cancel | Retry) and request.id is None:
        raise InvalidRequest('The field "id" is missing.', "id")
    return request
