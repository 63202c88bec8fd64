"""Dead letters as users see them: read from the machine's headers, or from the broker's own."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from hashlib import blake2b
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter

from inturn.wire import dead
from inturn.wire.bodies import read_object
from inturn.wire.envelope import JSON, KIND_HEADER, TRACE_HEADER, Delivery, Message, Properties, checked_key
from inturn.wire.fields import Request, checked_id, validated
from inturn.wire.masking import SecretPath, hide_in_body, hide_urls
from inturn.wire.parts import read_label
from inturn.wire.recurring import run_in
from inturn.wire.submission import INTERNAL, Submission, new_id
from inturn_topology import KEY_HEADER, Names

_BROKER_REASONS = {
    "expired": 'It expired in "{}" before a worker read it: its `expiration` property or a policy set a limit.',
    "maxlen": 'A policy limits the length of "{}", which pushed it out.',
    "delivery_limit": 'A policy limits how often "{}" may deliver a message.',
    "rejected": 'A consumer of "{}" rejected it.',
}
_NOT_RESUMABLE = (
    "It cannot be resumed: no step failed, a step ran after the one that did (such as a `finally`), or its "
    "steps' results were too large to keep. Retry it without resume, which starts it over."
)


class DeadLetter(BaseModel):
    """A job that failed, or a message that could not be run."""

    ref: str = Field(description="Names this letter, also if it has no key or id.")
    key: str
    id: str | None = None
    job: str | None = None
    run: str | None = Field(default=None, description="The run of a campaign in which it failed.")
    reason: str
    at: datetime | None = None
    generation: int = Field(default=0, description="How often it had been retried before it failed this time.")
    retryable: bool = Field(description="It is a well-formed job.")
    resumable: bool = Field(description="A retry can go on from the failed step.")
    body: str = Field(
        description="The message as published, with secrets masked. Bytes that are not UTF-8 are escaped."
    )
    traceback: str | None = None


class DeadLetterPage(BaseModel):
    letters: list[DeadLetter] = Field(description="Oldest first.")
    matched: int = Field(description="How many pass the filter, on this page or not.")
    total: int = Field(description="How many the queue holds.")
    refs: list[str] | None = Field(default=None, description="If asked for: of the first 50,000 that pass the filter.")


class Skipped(BaseModel):
    ref: str
    key: str
    id: str | None
    why: str


class DeadLetterReport(BaseModel):
    """What a retry or a drop did, or in a dry run would do."""

    count: int = Field(description="How many letters were retried or dropped.")
    refs: list[str] = Field(description="Pass those of a dry run as `refs`, to touch no letter that came since.")
    skipped: list[Skipped] = Field(description="Letters that match but cannot be retried. They stay in the queue.")


class DeadFilter(Request):
    """A letter has to pass every field that is given."""

    key: str | None = Field(default=None, coerce_numbers_to_str=True)
    id: str | None = Field(default=None, coerce_numbers_to_str=True)
    job: str | None = None
    run: str | None = Field(default=None, description="The id of a campaign's run.")
    reason: str | None = Field(default=None, description="Part of the reason, in any letter case.")
    since: AwareDatetime | None = None
    before: AwareDatetime | None = None
    refs: frozenset[str] | None = None

    def passes(self, letter: DeadLetter) -> bool:
        return (
            self.key in (None, letter.key)
            and self.id in (None, letter.id)
            and self.job in (None, letter.job)
            and self.run in (None, letter.run)
            and (self.reason is None or self.reason.casefold() in letter.reason.casefold())
            and (self.since is None or (letter.at is not None and letter.at >= self.since))
            and (self.before is None or (letter.at is not None and letter.at < self.before))
            and (self.refs is None or letter.ref in self.refs)
        )


def read_letter(delivery: Delivery) -> DeadLetter:
    """Anyone may publish to the dead queue, so no header is trusted to have its proper type."""
    headers, fields = delivery.properties.headers, {}
    key, is_vouched_for = _text(headers.get(KEY_HEADER)) or delivery.key, dead.is_vouched_for(headers)
    if dead.FIRST_EXCHANGE in headers and not is_vouched_for:
        # A publisher can have the broker dead-letter a message with any headers, by letting it expire.
        headers = {
            name: value for name, value in headers.items() if not name.startswith("x-inturn-") or name == KIND_HEADER
        }
        key = delivery.key
    job_id, retryable = _text(headers.get(dead.ID)), False
    with suppress(ValueError):
        fields = read_object(delivery.body)
        job_id = job_id or checked_id(fields.get("id") or delivery.properties.message_id)
        is_of_key = validated(Submission, fields).key in (None, "", checked_key(key))
        # A retry is trusted, so it must not run for a publisher what was refused to it.
        is_allowed = is_vouched_for or not (key.startswith(INTERNAL) or fields["job"].startswith(INTERNAL))
        retryable = is_of_key and is_allowed and headers.get(KIND_HEADER) != "callback"
    reason, at = _cause(headers)
    generation, traceback = headers.get(dead.GENERATION), _text(headers.get(dead.TRACEBACK))
    identity = ascii((key, job_id, reason, at, generation)).encode()
    return DeadLetter(
        ref=blake2b(identity + delivery.body, digest_size=6).hexdigest(),
        key=key,
        id=job_id,
        job=_text(headers.get(dead.JOB)) or _text(fields.get("job")),
        run=run_in(_text(fields.get("job")), fields.get("args")),
        reason=hide_urls(reason),
        at=at,
        generation=generation if isinstance(generation, int) else 0,
        retryable=retryable,
        resumable=retryable and bool(_text(headers.get(dead.STEPS))),
        body=_shown_body(delivery, headers),
        traceback=traceback and hide_urls(traceback),
    )


def _shown_body(delivery: Delivery, headers: Mapping[str, Any]) -> str:
    if label := read_label(headers):
        # Where its secrets are cannot be told from one part.
        return f"(part {label.number} of {label.total} of a large message)"
    return hide_in_body(delivery.body, _secrets_in(headers)).decode(errors="backslashreplace")


def why_not_retryable(letter: DeadLetter, *, resume: bool) -> str | None:
    if not letter.retryable:
        return "It is not a well-formed job, so it would only come back. Publish a corrected one, and drop this."
    return _NOT_RESUMABLE if resume and not letter.resumable else None


def write_retry(names: Names, letter: DeadLetter, delivery: Delivery, *, resume: bool) -> Message:
    old = delivery.properties
    headers = dead.retry_headers({**old.headers, dead.GENERATION: letter.generation}, resume=resume)
    if trace := _text(old.headers.get(TRACE_HEADER)):
        headers[TRACE_HEADER] = trace
    properties = Properties(JSON, old.correlation_id, old.reply_to, letter.id or new_id(), headers=headers)
    # Not behind the backlog, which may be waiting for this very retry. And a request for the job's
    # outcome takes this way too, so it cannot overtake the retry and get the old failure.
    return Message(names.control, letter.key, delivery.body, properties)


def _secrets_in(headers: Mapping[str, Any]) -> list[SecretPath]:
    with suppress(ValueError, KeyError):
        return list(_paths().validate_json(headers[dead.SECRETS]))
    return []


@cache
def _paths() -> TypeAdapter[list[list[str]]]:
    return TypeAdapter(list[list[str]])


def _cause(headers: Mapping[str, Any]) -> tuple[str, datetime | None]:
    if reason := _text(headers.get(dead.REASON)):
        try:
            return reason, _aware(datetime.fromisoformat(headers[dead.AT]))
        except (KeyError, TypeError, ValueError):
            return reason, None
    match headers.get("x-death"):
        case [{"reason": str(why), "queue": str(queue), "time": datetime() as at}, *_]:
            return _BROKER_REASONS.get(why, 'The broker removed it from "{}".').format(queue), _aware(at)
    return "No reason was recorded.", None


def _aware(at: datetime) -> datetime | None:
    return at if at.tzinfo else None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
