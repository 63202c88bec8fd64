"""A delivery read as an event for the machine. Whatever cannot be read becomes `Bad`; nothing raises."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import BeforeValidator, TypeAdapter, ValidationError

from inturn.wire import dead
from inturn.wire.actors import BY_HEADER, MAX_BY_CHARS
from inturn.wire.bodies import check_size, read_object
from inturn.wire.callbacks import check_mailbox_key
from inturn.wire.control import Deliver, Expect, KeyRequest, PartitionRequest, Withdraw, read_request
from inturn.wire.envelope import KIND_HEADER, TRACE_HEADER, Address, Delivery, checked_key, reply_address
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import checked_id, validated
from inturn.wire.internal import Internal, Record, Report, read_internal
from inturn.wire.parts import PART_HEADER, PartLabel, read_label
from inturn.wire.stored import read_job
from inturn.wire.submission import Job, Submission, new_id, read_plain
from inturn.wire.times import from_instant
from inturn_topology import KEY_HEADER

# On a body in a delay queue: the JSON of its seqno and of its job without the body.
DELAYED_HEADER = "x-inturn-delayed"
# Beside it: the secret that its stub has too. A publisher can write both headers, but cannot read a delay queue.
SEAL_HEADER = "x-inturn-seal"

_read_steps = TypeAdapter(dict[str, Record]).validate_json
_read_delayed = TypeAdapter(tuple[int, Annotated[Job, BeforeValidator(read_job)]]).validate_json


class Replacing(NamedTuple):
    token: str
    is_given: bool
    """False if the publisher gave none, so the token is a digest of the message."""


@dataclass(slots=True)
class Submit:
    key: str
    job: Job
    address: Address | None = None
    replacing: Replacing | None = None
    is_plain: bool = False
    """It has an id of its own and no options, so reading it a second time changes nothing."""


class BodyReturned(NamedTuple):
    key: str
    seqno: int
    job: Job
    seal: object = None


class Asked(NamedTuple):
    key: str
    request: KeyRequest | PartitionRequest
    address: Address | None
    by: str | None = None
    """Who asks, or "" for an operator who gave no name. None if it is one of inturn's own jobs."""


class CallbackArrived(NamedTuple):
    key: str
    body: bytes
    content_type: str | None
    address: Address | None


class Signalled(NamedTuple):
    key: str
    job_id: str
    name: str
    value: str


class FromWorker(NamedTuple):
    key: str
    message: Internal


class PartArrived(NamedTuple):
    key: str
    label: PartLabel
    delivery: Delivery


class Bad(NamedTuple):
    key: str
    delivery: Delivery
    reason: str
    job_id: str | None = None


Event = Submit | BodyReturned | Asked | CallbackArrived | Signalled | FromWorker | PartArrived | Bad


def read_event(delivery: Delivery, now: int) -> Event:
    key, properties = delivery.key, delivery.properties
    headers, timestamp = properties.headers, properties.timestamp
    # Both clocks count in whole units, and a delay must never end early.
    sent = (timestamp + 1) * 1000 if timestamp and timestamp < now // 1000 else now + 1
    if key and not (headers or delivery.fault) and (job := read_plain(delivery.body, sent)):
        try:
            return Submit(key, job, reply_address(properties) if properties.reply_to else None, None, True)
        except InvalidRequest as error:
            return Bad(key, delivery, str(error), job.id)
    if delivery.fault:
        return refused(delivery, delivery.fault)
    fields: dict[str, Any] = {}
    try:
        if KEY_HEADER in headers:
            key = checked_key(headers[KEY_HEADER]) if headers[KEY_HEADER] else ""
        if PART_HEADER in headers and (label := read_label(headers)):
            return PartArrived(key, label, delivery)
        if KIND_HEADER in headers:
            return _read_kind(key, delivery)
        fields = read_object(delivery.body)
        if "op" in fields:
            return _read_request(key, delivery, fields)
        return _read_submission(key, delivery, fields, sent, now)
    except (ValidationError, KeyError, TypeError, OverflowError):
        return Bad(key, delivery, "The message has x-inturn-* headers that do not fit it.")
    except ValueError as error:
        return Bad(key, delivery, str(error), _id_if_sound(fields.get("id") or delivery.properties.message_id))


def refused(delivery: Delivery, reason: str, job_id: str | None = None) -> Bad:
    """Without its headers, which could name a job for the refusal to be sent to."""
    properties = delivery.properties._replace(headers={})
    bare = Delivery(delivery.tag, delivery.redelivered, delivery.key, delivery.body, properties)
    return Bad(delivery.key, bare, reason, job_id or _id_if_sound(properties.message_id))


def is_about_a_key(event: Event) -> bool:
    """Whether only its key's partition can handle it."""
    is_for_any = type(event) is Bad or (type(event) is Asked and isinstance(event.request, PartitionRequest))
    return bool(event.key) and not is_for_any


def _read_submission(key: str, delivery: Delivery, fields: dict[str, Any], sent: int, now: int) -> Submit:
    if not key:
        checked_key(key)
    properties, body = delivery.properties, delivery.body.decode()
    submission = validated(Submission, fields)
    if submission.debounce is not None:
        submission = submission.as_replacement(checked_id(properties.message_id))
    if submission.key and submission.key != key:
        raise InvalidRequest(f'The body has the key "{submission.key[:255]}", but the routing key is "{key}".')
    due = submission.due(sent)
    trace, steps = properties.headers.get(TRACE_HEADER), properties.headers.get(dead.STEPS)
    job = Job(
        submission.id or checked_id(properties.message_id) or new_id(),
        submission.job,
        body,
        sent if due is None else due,
        submission.deadline(sent if due is None else due),
        submission.urgent,
        min(max(int(properties.headers.get(dead.GENERATION, 0)), 0), 2**31),
        trace[:255] if isinstance(trace, str) else None,
        _checked_steps(steps),
        submission.priority,
        submission.tenant,
        due is not None,
        submitter=submission.submitter,
    )
    replacing = _replacing(submission, delivery, job.generation) if submission.replace else None
    if job.generation:
        # An operator's retry is meant for now, whatever the first try asked for.
        return Submit(key, job._replace(due=now, expires=None, delayed=False), reply_address(properties), replacing)
    return Submit(key, job, reply_address(properties), replacing)


def _replacing(submission: Submission, delivery: Delivery, generation: int) -> Replacing:
    properties = delivery.properties
    message = repr((properties.message_id, properties.timestamp)).encode() + delivery.body
    token = submission.token or blake2b(message, digest_size=10).hexdigest()
    return Replacing(f"{token}.{generation}", True) if generation else Replacing(token, bool(submission.token))


def _read_request(key: str, delivery: Delivery, fields: dict[str, Any]) -> Asked | CallbackArrived:
    request, address = read_request(fields), reply_address(delivery.properties)
    if isinstance(request, Expect | Deliver) or (isinstance(request, Withdraw) and request.id is None):
        check_mailbox_key(key)
    elif isinstance(request, KeyRequest):
        checked_key(key)
    if isinstance(request, Deliver):
        return CallbackArrived(key, request.body.encode(), request.content_type, address)
    if isinstance(request, Expect) and not address:
        raise InvalidRequest("To wait for a callback, set the reply_to property.")
    headers = delivery.properties.headers
    by = headers.get(BY_HEADER, None if KEY_HEADER in headers else "")
    return Asked(key, request, address, by[:MAX_BY_CHARS] if isinstance(by, str) else None)


def _read_kind(key: str, delivery: Delivery) -> Event:
    properties = delivery.properties
    match properties.headers[KIND_HEADER]:
        case "internal":
            message = read_internal(delivery.body)
            if isinstance(message, Report) and message.records:
                # Raises for a number that the journal cannot hold.
                orjson.dumps(message.records)
            return FromWorker(key, message)
        case "delayed":
            return _read_returned_body(key, delivery)
        case "signal":
            value = delivery.body.decode()
            return Signalled(key, str(properties.headers["id"]), str(properties.headers["name"]), value)
        case "callback":
            check_mailbox_key(key)
            check_size(delivery.body)
            return CallbackArrived(key, delivery.body, properties.content_type, reply_address(properties))
    raise InvalidRequest(f'The only {KIND_HEADER} for publishers is "callback".')


def _read_returned_body(key: str, delivery: Delivery) -> BodyReturned:
    seqno, job = _read_delayed(delivery.properties.headers[DELAYED_HEADER])
    # Anyone can write this header. Each of these raises for a value that the journal or a view cannot hold.
    from_instant(job.due)
    from_instant(job.expires or 0)
    orjson.dumps((seqno, job.generation))
    job = job._replace(body=delivery.body.decode(), steps=_checked_steps(job.steps), delayed=True)
    return BodyReturned(key, seqno, job, delivery.properties.headers.get(SEAL_HEADER))


def _checked_steps(steps: Any) -> str | None:
    return orjson.dumps(_read_steps(steps)).decode() if steps else None


def _id_if_sound(value: Any) -> str | None:
    try:
        return checked_id(value)
    except ValueError:
        return None
