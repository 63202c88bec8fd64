"""The message that submits a job, and the job as a partition keeps it."""

from collections.abc import Mapping
from functools import lru_cache
from os import urandom
from typing import Annotated, Any, NamedTuple, Self

import orjson
from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from inturn.wire.actors import MAX_SUBMITTER
from inturn.wire.bodies import SHALLOW_BYTES, may_be_too_deep, read_object
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import (
    Deadline,
    Flag,
    GivenPriority,
    Instant,
    JobId,
    JobName,
    Meta,
    Millis,
    Priority,
    Request,
    Tenant,
    whole_number_as_text,
)
from inturn.wire.limits import MAX_BODY, MAX_DELAY_MS, MAX_ID_BYTES, MAX_NAME_BYTES
from inturn.wire.scratch import Text
from inturn.wire.times import to_deadline, to_instant

# Keys and job names that start like this belong to schedules, campaigns, webhooks and limits.
INTERNAL = "inturn."
# With a webhook's name after it, the job that posts outcomes there.
WEBHOOK_JOB = f"{INTERNAL}webhook."

# With a job's name after it, the id of its debounced submits.
DEBOUNCED = "debounce."

# Jobs that only keep inturn's own books. They take none of a worker's slots.
BOOKKEEPING = tuple(
    f"{INTERNAL}{name}"
    for name in ("calendar", "alarm", "manifest.", "change-schedule", "campaign.", "dry-run.", "wait")
)

# Settings of a submission that are also common names for an argument.
SHARED_NAMES = ("priority", "tenant")

# A character takes four bytes at most.
_SAFE_NAME_LENGTH, _SAFE_ID_LENGTH = MAX_NAME_BYTES // 4, MAX_ID_BYTES // 4

# One string for all the jobs of a name, which is then quick to look up. Interning would keep every name for ever.
_shared = lru_cache(maxsize=256)(str)


def _no_arguments_if_empty(value: Any) -> Any:
    # PHP and Lua write an empty map as [].
    return {} if value is None or value == [] else value


class Submission(Request):
    """Runs a job. Over AMQP the key is the routing key."""

    job: JobName
    args: Annotated[dict[str, Any], BeforeValidator(_no_arguments_if_empty)] = Field(default_factory=dict)
    key: Annotated[str | None, BeforeValidator(whole_number_as_text)] = None
    id: JobId = None
    delay: Millis = None
    at: Instant = None
    expires: Deadline = None
    urgent: Flag = Field(default=False, description="Go next, without interrupting the key's running job.")
    replace: Flag = Field(
        default=False, description="Take the place of the job with this id, or run after it if it has begun."
    )
    debounce: Millis = Field(
        default=None, description="Run this long after the last such submit of this job and key, with its arguments."
    )
    token: Annotated[JobId, Field(description="With replace or debounce: the same token again is a resend.")] = None
    priority: GivenPriority = Field(default=None, description="Who gets a free slot first. It never reorders a key.")
    tenant: Tenant = None
    meta: Meta = Field(default=None, description="Your own notes, which the job's status shows.")
    submitter: SkipJsonSchema[str | None] = Field(default=None, max_length=MAX_SUBMITTER)
    """As `actors.py` describes."""

    @model_validator(mode="after")
    def _has_one_due_time(self) -> Self:
        if self.delay and self.at is not None:
            raise ValueError('Give "delay" or "at", not both')
        if self.debounce is not None and (self.delay or self.at is not None or self.replace):
            raise ValueError('"debounce" is the delay, and replaces by itself. Leave out "delay", "at" and "replace"')
        if self.token and not (self.replace or self.debounce is not None):
            raise ValueError('"token" goes with "replace" or "debounce". Otherwise the id tells a resend')
        return self

    def as_replacement(self, message_id: str | None = None) -> Self:
        """A debounced submit replaces the one job that is kept for its name. Its own id only tells a resend."""
        token = self.token or self.id or message_id or new_id()
        replacement = {"id": f"{DEBOUNCED}{self.job}", "token": token, "replace": True}
        return self.model_copy(update=replacement | {"delay": self.debounce, "debounce": None})

    def due(self, sent: int) -> int | None:
        """When a delayed job comes due, given when it was sent."""
        if self.at is not None and self.at - sent > MAX_DELAY_MS:
            raise InvalidRequest('Bad field "at": the longest wait is 366 days.', "at")
        return sent + self.delay if self.delay else self.at

    def deadline(self, due: int) -> int | None:
        return None if self.expires is None else to_deadline(self.expires, due)


class Job(NamedTuple):
    """Its arguments stay unparsed in the body: that is compact, and it is what a dead letter has to show."""

    id: str
    name: str
    body: Text
    """Only a partition's own copy of a job that has begun is ever `Spilled`."""
    due: int
    expires: int | None = None
    urgent: bool = False
    generation: int = 0
    """How often an operator has retried it. Part of its idempotency keys."""
    trace: str | None = None
    steps: str | None = None
    """The JSON of the records to start from, when a retry resumes at the failed step."""
    priority: Priority | None = None
    tenant: str | None = None
    delayed: bool = False
    """It was submitted for a later time."""
    token: str | None = None
    """Tells it from the other jobs that have replaced one another under its id. Part of its idempotency keys."""
    submitter: str | None = None


def arguments_of(job: Job) -> dict[str, Any]:
    """As JSON gives them."""
    return _object_in(job, "args") or {}


def meta_of(job: Job) -> dict[str, Any] | None:
    return _object_in(job, "meta") if '"meta"' in str(job.body) else None


def _object_in(job: Job, field: str) -> dict[str, Any] | None:
    try:
        value = read_object(job.body.encode()).get(field)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def is_plain(fields: dict[str, Any]) -> bool:
    """Whether a submission is of the commonest kind and needs no closer look."""
    name, job_id = fields.get("job"), fields.get("id")
    return (
        (len(fields) == 2 or (len(fields) == 3 and type(fields.get("args")) is dict) or _is_plain_from_a_token(fields))
        and type(name) is str
        and type(job_id) is str
        and 0 < len(name) <= _SAFE_NAME_LENGTH
        and 0 < len(job_id) <= _SAFE_ID_LENGTH
        and "\0" not in job_id
    )


def _is_plain_from_a_token(fields: dict[str, Any]) -> bool:
    submitter = fields.get("submitter")
    has_no_more = len(fields) == 3 or (len(fields) == 4 and type(fields.get("args")) is dict)
    return has_no_more and type(submitter) is str and len(submitter) <= MAX_SUBMITTER


def replaces(fields: Mapping[str, Any]) -> bool:
    return bool(fields.get("replace")) or fields.get("debounce") not in (None, "")


def read_plain(body: bytes, sent: int) -> Job | None:
    """The job of a plain submission, which may have a due time. None for any message that needs a closer look."""
    if len(body) > SHALLOW_BYTES and (len(body) > MAX_BODY or may_be_too_deep(body)):
        return None
    try:
        # It may round numbers, but the arguments are read again for the run.
        fields = orjson.loads(body)
    except ValueError:
        return None
    if type(fields) is not dict:
        return None
    at = fields.pop("at", None)
    if is_plain(fields) and (due := sent if at is None else _due_if_plain(at, sent)) is not None:
        job_id, name, by = fields["id"], _shared(fields["job"]), fields.get("submitter")
        return tuple.__new__(
            Job, (job_id, name, body.decode(), due, None, False, 0, None, None, None, None, at is not None, None, by)
        )
    return None


def _due_if_plain(at: object, sent: int) -> int | None:
    try:
        due = to_instant(at) if type(at) is str else 0
    except ValueError:
        return None
    # Go writes a time in the year 1 for none.
    return due if 0 < due <= sent + MAX_DELAY_MS else None


def new_id() -> str:
    return urandom(10).hex()
