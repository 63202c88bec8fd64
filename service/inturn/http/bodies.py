"""Reading a request's body, and no more of it than its limit."""

from codecs import BOM_UTF8
from typing import Any, TypeVar

from fastapi import Request, Response
from pydantic_core import to_json

from inturn.http.problems import HttpError
from inturn.wire import fields
from inturn.wire.bodies import read_exact_object
from inturn.wire.envelope import JSON
from inturn.wire.limits import MAX_BODY, MB

T = TypeVar("T", bound=fields.Request)

# In the scope of a request whose body `read_model` has read.
ORDER = "inturn.order"


async def read_body(request: Request, limit: int = MAX_BODY) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large(limit)
    chunks, size = [], 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large(limit)
        chunks.append(chunk)
    return b"".join(chunks)


async def read_model(request: Request, model: type[T]) -> T:
    """Not FastAPI's own body parameter, which has no limit of size or nesting. No body is an empty object."""
    order = fields.validated(model, read_exact_object((await read_body(request)).strip() or b"{}"))
    request.scope[ORDER] = order
    return order


def described_by(model: type[fields.Request]) -> dict[str, Any]:
    """The `openapi_extra` of a route that uses `read_model`."""
    return {"requestBody": {"content": {JSON: {"schema": model.model_json_schema()}}}}


def too_large(limit: int) -> HttpError:
    return HttpError(413, f"The body is larger than the limit of {limit:,} bytes ({limit // MB} MB).")


def first_byte(body: bytes) -> bytes:
    return body.removeprefix(BOM_UTF8).lstrip()[:1]


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, headers, JSON)
