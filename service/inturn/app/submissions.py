"""From what a caller gives to the message that submits it. Whatever can be checked here is."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from inturn.app.job_calls import JobCall, with_job_name
from inturn.wire.bodies import check_size, may_be_too_deep, read_object
from inturn.wire.envelope import Message, Properties, checked_key
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import validated
from inturn.wire.submission import INTERNAL, Submission, is_plain, new_id
from inturn.wire.times import format_instant
from inturn.wire.values.numbers import is_json, write_json
from inturn.wire.values.packing import TYPES, pack_arguments
from inturn_topology import Names

if TYPE_CHECKING:
    from inturn.app.app import App

T = TypeVar("T")


def write_submission(names: Names, given: Mapping[str, Any], now: int, properties: Properties) -> tuple[Message, str]:
    """The message and its job's id."""
    if not isinstance(given, Mapping):
        raise InvalidRequest('A job is a mapping, such as {"job": "upgrade", "key": "sw-17", "args": {}}.')
    job = given.get("job")
    fields = with_job_name(given, names.app) if callable(job) or isinstance(job, JobCall) else dict(given)
    if "key" not in fields:
        raise InvalidRequest('The field "key" is missing.', "key")
    key = checked_key(fields.pop("key"))
    if fields.get("id") in (None, ""):
        if fields.get("replace") and fields.get("debounce") in (None, ""):
            raise InvalidRequest('"replace" needs the id of the job to move.', "id")
        fields["id"] = new_id()
    if not is_plain(fields):
        fields = _normalised(fields, now)
    body = _body(fields)
    check_size(body)
    if may_be_too_deep(body):
        read_object(body)
    # An urgent job must not wait behind the backlog, and the exchange that publishers may use takes no job of ours.
    is_own = key.startswith(INTERNAL) or fields["job"].startswith(INTERNAL)
    exchange = names.control if is_own or fields.get("urgent") else names.jobs
    return Message(exchange, key, body, properties), fields["id"]


def write_user_submission(
    names: Names, given: Mapping[str, Any], now: int, properties: Properties
) -> tuple[Message, str]:
    """For callers that have no business with inturn's own jobs."""
    message, job_id = write_submission(names, given, now, properties)
    for field, value in (("key", message.key), ("job", given["job"])):
        if isinstance(value, str) and value.startswith(INTERNAL):
            raise InvalidRequest(f'A {field} may not start with "{INTERNAL}", which is kept for inturn itself.', field)
    return message, job_id


def write_checked_submission(
    names: Names, given: Mapping[str, Any], now: int, properties: Properties, app: "App | None"
) -> tuple[Message, str]:
    """For the API and the command line, which may have the app's code to check the job against."""
    message, job_id = write_user_submission(names, given, now, properties)
    if app:
        app.job_named(given["job"]).arguments.check(given.get("args") or {})
    return message, job_id


def write_each(jobs: Iterable[T], write: Callable[[T], tuple[Message, str]]) -> tuple[list[Message], list[str]]:
    """The messages of a list of jobs, and their ids. An error names the job's place in the list."""
    messages, ids = [], []
    for position, fields in enumerate(jobs):
        try:
            message, job_id = write(fields)
        except InvalidRequest as error:
            field = f"{position}.{error.field}" if error.field else str(position)
            raise InvalidRequest(f"Job {position} of the list: {error} Nothing was sent.", field) from None
        messages.append(message)
        ids.append(job_id)
    return messages, ids


def _body(fields: dict[str, Any]) -> bytes:
    args = fields.get("args")
    if not args or (is_json(args) and TYPES not in args):
        try:
            return to_json(fields)
        except ValueError:
            # Text that is not Unicode, which has a form of its own.
            pass
    packed = pack_arguments(args)
    try:
        return write_json(fields | {"args": packed})
    except ValueError as error:
        raise InvalidRequest(f"The job cannot be serialised as JSON: {error}") from None


def _normalised(given: dict[str, Any], now: int) -> dict[str, Any]:
    if isinstance(given.get("args"), BaseModel):
        given["args"] = dict(given["args"])
    submission = validated(Submission, given)
    if submission.debounce is not None:
        submission = submission.as_replacement()
    if submission.replace and submission.urgent:
        raise InvalidRequest(
            '"urgent" cannot go with "replace" or "debounce": it could overtake an earlier submit, which would then '
            'replace it. Use priority="high".',
            "urgent",
        )
    fields: dict[str, Any] = {"job": submission.job, "id": submission.id, "args": submission.args}
    # Absolute times, so that neither a resend nor a backlog moves them. The clock was rounded down.
    due = submission.due(now + 1)
    if due is not None:
        fields["at"] = format_instant(due)
    if (deadline := submission.deadline(now + 1 if due is None else due)) is not None:
        fields["expires"] = format_instant(deadline)
    if submission.replace:
        fields["token"] = submission.token or new_id()
    settings = ("urgent", "replace", "priority", "tenant", "meta", "submitter")
    return fields | {name: value for name in settings if (value := getattr(submission, name))}
