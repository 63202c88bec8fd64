"""The one fixed URL that a provider calls."""

import hmac
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import structlog
from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from inturn import hooks
from inturn.app.secret_values import without_secrets
from inturn.http.access import app_of, connected_client
from inturn.http.bodies import read_body
from inturn.http.parameters import Segment
from inturn.http.problems import HttpError
from inturn.recipes.hooks import answer
from inturn.wire.errors import InturnError

log = structlog.get_logger()

router = APIRouter(tags=["Hooks"])

_RESPONSES: dict[int | str, Any] = {
    200: {"description": "The hook's reply. The broker has the call, or it was ignored.", "content": {"*/*": {}}}
}
_GET: dict[str, Any] = {"response_class": Response, "responses": _RESPONSES}
_POST: dict[str, Any] = _GET | {"openapi_extra": {"requestBody": {"content": {"*/*": {}}}}}
# A handshake's reply repeats what the caller sent, which a browser must not take for a page.
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
# Threads start only as they are needed.
_threads = ThreadPoolExecutor(64, "inturn-hook")


@router.get("/hooks/{name}", **_GET, operation_id="call_signed_hook_with_query")
@router.post("/hooks/{name}", **_POST, operation_id="call_signed_hook")
async def call_signed_hook(request: Request, name: Segment) -> Response:
    """Hand an event to the app's `hook` of this name. It needs no token, but its provider's signature."""
    return await _call(request, name, None)


@router.get("/hooks/{name}/{secret}", **_GET, operation_id="call_hook_with_query")
@router.post("/hooks/{name}/{secret}", **_POST, operation_id="call_hook")
async def call_hook(request: Request, name: Segment, secret: Segment) -> Response:
    """Hand an event to the app's `hook` of this name. It needs no token, but the hook's secret."""
    return await _call(request, name, secret)


async def _call(request: Request, name: str, secret: str | None) -> Response:
    app = app_of(request)
    hook = app.hooks.get(name)
    if not hook or not _is_right(secret, request.app.state.hook_secrets[name]):
        raise HttpError(404, "There is no hook with this name and secret.")
    try:
        event, now = await _read_event(request), request.app.state.client.clock()
        reply = await answer(app, hook, event, hook.verify, now, partial(connected_client, request), _threads)
    except InturnError as error:
        # The provider gets the error, but it is the app's owner who needs to see it.
        log.warning("hook_refused", hook=name, error=str(error))
        if isinstance(error, hooks.Unverified):
            raise HttpError(401, str(error)) from None
        raise
    except ClientDisconnect:
        raise
    except Exception as error:
        # As text, since a log's own rendering of an exception may show the frames' variables, secrets among them.
        log.error(
            "hook_failed", hook=name, traceback=without_secrets("".join(traceback.format_exception(error)), error)
        )
        raise HttpError(500, "The hook's function failed. The API's log has the details.") from None
    own = {header.lower(): value for header, value in reply.headers.items()}
    return Response(reply.body, reply.status, _HEADERS | own, reply.content_type)


async def _read_event(request: Request) -> hooks.Request:
    headers = {name: ", ".join(request.headers.getlist(name)) for name in request.headers}
    body = await read_body(request)
    return hooks.Request(body, headers=headers, query=request.scope["query_string"], method=request.method)


def _is_right(given: str | None, secrets: list[str]) -> bool:
    if given is None:
        return not secrets
    return any(hmac.compare_digest(given.encode(), secret.encode()) for secret in secrets)
