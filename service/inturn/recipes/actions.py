"""From what an event's function returned to the messages that do it."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from inturn.app.app import App
from inturn.app.job_calls import with_job_name
from inturn.app.submissions import write_checked_submission
from inturn.client.callbacks import write_callback
from inturn.hooks.actions import Action, Deliver, Submit
from inturn.hooks.request import Request
from inturn.wire.envelope import Message, Properties
from inturn.wire.limits import MAX_ID_BYTES


def write_actions(
    app: App, source: str, request: Request, actions: Sequence[Action], now: int, properties: Properties
) -> list[tuple[Message, str]]:
    """Each message with its id. `source` is the name of the hook or subscription."""
    written, submitted = [], 0
    for action in actions:
        if isinstance(action, Submit):
            event_id = request.id and _job_id(source, request.id, submitted)
            written.append(_write_job(app, action, event_id, now, properties))
            submitted += 1
        elif isinstance(action, Deliver):
            body, content_type = request.payload.content if action.body is None else (action.body, None)
            properties_of_body = properties._replace(content_type=action.content_type or content_type)
            message = write_callback(app.names, action.source, action.serial, body, properties_of_body)
            written.append((message, message.key))
    return written


def _write_job(
    app: App, submit: Submit, default_id: str | None, now: int, properties: Properties
) -> tuple[Message, str]:
    fields: dict[str, Any] = {"job": submit.job, "key": submit.key, **submit.options}
    if not isinstance(submit.job, str):
        fields = with_job_name(fields, app.name)
    if default_id and fields.get("id") in (None, "") and not fields.get("replace"):
        fields["id"] = default_id
    elif default_id and fields.get("replace"):
        fields.setdefault("token", default_id)
    message, job_id = write_checked_submission(app.names, fields, now, properties, None)
    # As the job will read them, since they may be any Python values.
    app.job_named(fields["job"]).arguments.read(message.body.decode())
    return message, job_id


def _job_id(source: str, event: str, position: int) -> str:
    # With the source, since two hooks may be sent the same event and start different jobs for one key.
    text = f"{source}:{event}:{position}" if position else f"{source}:{event}"
    if text.isprintable() and len(text.encode()) <= MAX_ID_BYTES:
        return text
    return blake2b(text.encode(errors="backslashreplace"), digest_size=16).hexdigest()
