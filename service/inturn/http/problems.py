"""Errors as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from inturn.broker import BrokerError
from inturn.client.errors import AppNotFound, NoWorker, Refused, SubmitTimeout
from inturn.wire.ended import ResultTimeout
from inturn.wire.errors import InturnError, InvalidRequest, TooLargeForBroker
from inturn.wire.history import HistoryUnavailable

PROBLEM_JSON = "application/problem+json"

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
# What nginx logs for a caller that hung up. Nobody receives it.
_HUNG_UP = 499


class Receipt(BaseModel):
    """Names a job."""

    key: str
    id: str


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(default=None, description='The culprit, such as "args.version" or, in a list, "3.key".')
    unconfirmed: list[Receipt] | None = Field(default=None, description="Jobs that the broker may or may not have.")


class HttpError(InturnError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any) -> Response:
    # An error may quote a request's text, which need not be valid Unicode.
    detail = detail.encode(errors="backslashreplace").decode()
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    body = to_json(document | {name: value for name, value in members.items() if value})
    return Response(body, status, {**_HEADERS.get(status, {}), **(headers or {})}, PROBLEM_JSON)


def answer_with_problems(api: FastAPI) -> None:
    for kind in (InturnError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        api.add_exception_handler(kind, problem_for)


async def problem_for(request: Request, error: Exception) -> Response:
    match error:
        case HttpError():
            return problem(error.status, str(error))
        case TooLargeForBroker():
            return problem(413, str(error))
        case InvalidRequest():
            return problem(422, str(error), field=error.field)
        case RequestValidationError():
            return _invalid_parameter(error)
        case SubmitTimeout() if request.url.path.endswith("/v1/jobs"):
            return problem(503, str(error), unconfirmed=[{"key": key, "id": id} for key, id in error.unconfirmed])
        case BrokerError() | HistoryUnavailable() | NoWorker() | AppNotFound() | ResultTimeout():
            return problem(503, str(error))
        case Refused(kind="busy"):
            return problem(503, str(error))
        case InturnError():
            return problem(404 if isinstance(error, LookupError) else 409, str(error))
        case HTTPException(status_code=404):
            return problem(404, 'There is no such route. A "/" in a key, id or serial is written as %2F.')
        case HTTPException():
            return problem(error.status_code, error.detail, error.headers)
        case ClientDisconnect():
            return Response(status_code=_HUNG_UP)
    return problem(500, "The API met an error of its own. Its log has the details.")


def _invalid_parameter(error: RequestValidationError) -> Response:
    found = error.errors()[0]
    field = ".".join(map(str, found["loc"][1:]))[:100]
    message = found["msg"].removeprefix("Value error, ").rstrip(".")
    return problem(422, f'Bad parameter "{field}": {message}.', field=field)
