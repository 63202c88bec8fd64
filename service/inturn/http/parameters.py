"""Parameter types that several routes share."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Path, Query, Request
from pydantic import AfterValidator

from inturn.wire.errors import InvalidRequest, did_you_mean
from inturn.wire.times import to_seconds

MAX_WAIT_SECONDS = 3600
# Leaves room in an id for the position in a list.
MAX_IDEMPOTENCY_KEY = 200
WAIT_HELP = 'How long to wait, such as "30s". One hour at most.'

Segment = Annotated[
    str, Path(description="Any text. This page and generated clients encode it themselves."), AfterValidator(unquote)
]
Wait = Annotated[str | None, Query(description=WAIT_HELP, examples=["1s"])]
Resume = Annotated[bool, Query(description="Go on from the failed step instead of starting over.")]


def seconds_to_wait(wait: str | None) -> float:
    try:
        seconds = to_seconds(wait) if wait else 0
    except ValueError as error:
        raise InvalidRequest(f'Bad parameter "wait": {error}', "wait") from None
    if seconds > MAX_WAIT_SECONDS:
        raise InvalidRequest('Bad parameter "wait": one hour is the longest. Ask again to wait on.', "wait")
    return seconds


def idempotency_key_of(request: Request) -> str | None:
    # The IETF draft puts it in quotes, and most callers do not.
    key = request.headers.get("idempotency-key", "").strip('"')
    if len(key.encode()) > MAX_IDEMPOTENCY_KEY:
        raise InvalidRequest(f"An Idempotency-Key is at most {MAX_IDEMPOTENCY_KEY} bytes long.", "Idempotency-Key")
    return key or None


async def only_known_parameters(request: Request) -> None:
    """A misspelt filter or option must not be ignored."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            raise InvalidRequest(f'Unknown parameter "{name[:100]}".{did_you_mean(name, known)}', name[:100])
