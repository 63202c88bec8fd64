"""The one fixed URL that a vendor calls."""

import hmac
from functools import partial
from typing import Any

import structlog
from fastapi import APIRouter, Request, Response

from inturn.app.app import App
from inturn.app.codecs import parameters_of
from inturn.app.hooks import CallbackHook, JobHook
from inturn.client.submissions import write_checked_submission
from inturn.http.access import app_of, connected_client
from inturn.http.parameters import Segment
from inturn.http.payloads import Payload, as_content, as_value, fields_of, find
from inturn.http.problems import HttpError
from inturn.wire import tracing
from inturn.wire.errors import InturnError

log = structlog.get_logger()

router = APIRouter(tags=["Hooks"])

_ROUTE: dict[str, Any] = {
    "path": "/hooks/{name}/{secret}",
    "response_class": Response,
    "responses": {200: {"description": "The hook's reply. The broker has the call.", "content": {"*/*": {}}}},
}


@router.get(**_ROUTE, operation_id="call_hook_with_query")
@router.post(**_ROUTE, operation_id="call_hook", openapi_extra={"requestBody": {"content": {"*/*": {}}}})
async def call_hook(request: Request, name: Segment, secret: Segment) -> Response:
    """Deliver a callback or submit a job, as the app's `hook` of this name describes. It needs no token."""
    app = app_of(request)
    hook = app.hooks.get(name)
    if not hook or not hmac.compare_digest(secret.encode(), request.app.state.hook_secrets[name].encode()):
        raise HttpError(404, "There is no hook with this name and secret.")
    try:
        payload = await Payload.of(request)
        await (_submit(request, hook, payload) if isinstance(hook, JobHook) else _deliver(request, hook, payload))
    except InturnError as error:
        # The vendor gets the error, but it is the app's owner who needs to see it.
        log.warning("hook_refused", hook=name, error=str(error))
        raise
    return Response(hook.reply, media_type=hook.reply_type, headers={"cache-control": "no-store"})


async def _deliver(request: Request, hook: CallbackHook, payload: Payload) -> None:
    source = payload.name(hook.source_field) if hook.source_field else hook.source
    serial = payload.name(hook.serial_field)
    body, content_type = as_content(payload.require(hook.body_field)) if hook.body_field else payload.content
    client = await connected_client(request)
    await client.deliver(source, serial, body, content_type=content_type)


async def _submit(request: Request, hook: JobHook, payload: Payload) -> None:
    app = app_of(request)
    fields: dict[str, Any] = {"job": app.job_named(hook.job).name, "key": payload.name(hook.key_field)}
    fields["args"] = _arguments(app, hook, payload)
    if hook.id_field:
        fields["id"] = payload.name(hook.id_field)
    if hook.delay is not None:
        fields["delay"] = hook.delay
    client = await connected_client(request)
    with tracing.sending("submit", app.name):
        now = client.clock()
        message, job_id = write_checked_submission(app.names, fields, now, client.properties(now), app)
        await client.transport.send([message], [job_id])


def _arguments(app: App, hook: JobHook, payload: Payload) -> dict[str, Any]:
    """Only what the job asks for, since vendors add fields without warning."""
    job = app.job_named(hook.job)
    holder = payload.require(hook.body_field) if hook.body_field else None
    look_up = payload.find if holder is None else partial(find, holder)
    found: dict[str, Any] = {}
    if any(each.kind is each.VAR_KEYWORD for each in parameters_of(job.function)):
        found |= payload.fields() if holder is None else fields_of(holder)
    for name in job.arguments.names:
        if name == hook.body_arg:
            found[name] = payload.content if holder is None else as_content(holder)
        elif (value := payload.find(hook.arg_fields[name]) if name in hook.arg_fields else look_up(name)) is not None:
            found[name] = value
    return dict(as_value(found))
