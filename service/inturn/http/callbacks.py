"""Routes that deliver a callback and wait for one."""

import hmac
import os
import re
import time
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from inturn.client import Client
from inturn.http.access import app_of, connected_client
from inturn.http.auth import NEEDS_SIGNATURE, NO_TOKEN
from inturn.http.bodies import json_response, read_body
from inturn.http.parameters import Segment, Wait, only_known_parameters, seconds_to_wait
from inturn.http.problems import HttpError
from inturn.http.routing import GuardedRoute
from inturn.http.waiting import while_connected
from inturn.wire.callbacks import Callback, CallbackTimeout, sign_mailbox
from inturn.wire.limits import MAX_STREAM

router = APIRouter(prefix="/v1/callbacks", tags=["Callbacks"], route_class=GuardedRoute)

_BYTES = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
# The docs page offers a box for the first two, and a file for the last.
_ANY_BODY = {
    "application/json": {"schema": {}, "example": {"status": "ok"}},
    "text/plain": {"schema": {"type": "string"}},
    **_BYTES,
}
_FITS_A_HEADER = re.compile(r"[!-~]([ -~]*[!-~])?")
# The body is a stranger's, so a browser must not run it as a page of this origin.
_INERT = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff", "cache-control": "no-store"}


@router.post(
    "/{source}/{serial}",
    status_code=202,
    response_description="The broker has the callback.",
    openapi_extra={"requestBody": {"content": _ANY_BODY}},
)
async def deliver_callback(request: Request, source: Segment, serial: Segment) -> Response:
    """Hand any body to whoever waits for it, now or within 10 minutes.

    A ticket's URL is this route with a signature, and needs no token.
    """
    if NEEDS_SIGNATURE in request.scope:
        _check_signature(request, source, serial)
    body, client = await read_body(request), await connected_client(request)
    await client.deliver(source, serial, body, content_type=request.headers.get("content-type"))
    return json_response({"source": source, "serial": serial}, 202)


@router.get(
    "/{source}/{serial}",
    dependencies=[Depends(only_known_parameters)],
    response_class=Response,
    responses={200: {"description": "The callback's body, with its content type.", "content": {"*/*": {}}}},
)
async def wait_for_callback(
    request: Request,
    source: Segment,
    serial: Segment,
    wait: Wait = None,
    after: Annotated[
        int, Query(ge=0, le=MAX_STREAM, description="How many of the mailbox's callbacks you have read.")
    ] = 0,
) -> Response:
    """Wait for a callback, or without `wait` look whether it has come. If it has not, the answer is 404."""
    seconds, client = seconds_to_wait(wait), await connected_client(request)
    try:
        callback = await while_connected(request, _expect(client, source, serial, seconds, after))
    except CallbackTimeout as timeout:
        # With a cause, nobody could look into the mailbox, so the callback may well be there.
        raise HttpError(503 if timeout.__cause__ else 404, str(timeout)) from None
    content_type = callback.content_type or ""
    if not _FITS_A_HEADER.fullmatch(content_type):
        content_type = "application/octet-stream"
    return Response(callback.body, headers=_INERT | {"content-type": content_type})


async def _expect(client: Client, source: str, serial: str, seconds: float, after: int) -> Callback:
    async with client.expect(source, serial=serial, timeout=seconds, many=after > 0) as ticket:
        for _ in range(after):
            await ticket
        return await ticket


def _check_signature(request: Request, source: str, serial: str) -> None:
    signature, expires = request.query_params.get("signature"), request.query_params.get("expires", "")
    if not signature or not re.fullmatch(r"[0-9]{1,12}", expires):
        raise HttpError(401, NO_TOKEN)
    if not os.environ.get("INTURN_SIGNING_KEY"):
        raise HttpError(401, "This API has no INTURN_SIGNING_KEY, so it cannot check a signed URL.")
    keys = filter(None, map(os.environ.get, ("INTURN_SIGNING_KEY", "INTURN_SIGNING_KEY_PREVIOUS")))
    expected = (sign_mailbox(key, app_of(request).name, source, serial, int(expires)) for key in keys)
    if not any(hmac.compare_digest(signature.encode(), each.encode()) for each in expected):
        raise HttpError(401, "The URL's signature does not fit this mailbox.")
    if int(expires) < time.time():
        raise HttpError(401, "The URL has expired: the wait for this callback is over.")
