"""The function behind a hook that is described by its fields."""

from functools import partial
from typing import Any

import structlog

from inturn.app.app import App
from inturn.app.codecs import parameters_of
from inturn.app.hooks import CallbackHook, JobHook
from inturn.app.schemas import schema_of
from inturn.hooks.actions import Deliver, Submit
from inturn.hooks.lists import with_lists
from inturn.hooks.payloads import MissingField, Payload, as_content, as_text, as_value, fields_of, find
from inturn.hooks.request import Request

log = structlog.get_logger()


def action_for(app: App, hook: CallbackHook | JobHook, request: Request) -> Submit | Deliver | None:
    for path, values in hook.when.items():
        if (value := request.field(path)) is None or as_text(value) not in values:
            return None
    try:
        return _submit(app, hook, request.payload) if isinstance(hook, JobHook) else _deliver(hook, request.payload)
    except MissingField as error:
        # A provider sends all kinds of events to one URL, and disables it if they are refused. With `when`,
        # the app has said which kinds it wants, and a missing field is a fault.
        if hook.when or not hook.verify:
            raise
        log.warning("hook_ignored", hook=hook.name, reason=str(error))
        return None


def _deliver(hook: CallbackHook, payload: Payload) -> Deliver:
    source = payload.name(hook.source_field) if hook.source_field else hook.source
    serial = payload.name(hook.serial_field)
    body, content_type = as_content(payload.require(hook.body_field)) if hook.body_field else payload.content
    return Deliver(source, serial, body, content_type=content_type)


def _submit(app: App, hook: JobHook, payload: Payload) -> Submit:
    key = payload.name(hook.key_field)
    job_id = payload.name(hook.id_field) if hook.id_field else None
    return Submit(
        app.job_named(hook.job).name, key=key, id=job_id, args=_arguments(app, hook, payload), delay=hook.delay
    )


def _arguments(app: App, hook: JobHook, payload: Payload) -> dict[str, Any]:
    """Only what the job asks for, since vendors add fields without warning."""
    job = app.job_named(hook.job)
    holder = payload.require(hook.body_field) if hook.body_field else None
    look_up = payload.find if holder is None else partial(find, holder)
    schema = schema_of(job.arguments)
    found: dict[str, Any] = {}
    if any(each.kind is each.VAR_KEYWORD for each in parameters_of(job.function)):
        found |= payload.fields() if holder is None else fields_of(holder)
    for name in job.arguments.names:
        if name == hook.body_arg:
            found[name] = payload.content if holder is None else as_content(holder)
        elif (value := payload.find(hook.arg_fields[name]) if name in hook.arg_fields else look_up(name)) is not None:
            found[name] = value
        elif name in schema.get("required", ()):
            field = hook.arg_fields.get(name, name)
            raise MissingField(
                f'Job "{job.name}" needs "{name}", and the request has no field "{field}".', f"args.{name}"
            )
    arguments = dict(as_value(found))
    return arguments if payload.is_json else with_lists(arguments, schema, schema.get("$defs", {}))
