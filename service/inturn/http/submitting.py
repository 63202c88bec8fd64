"""POST /v1/jobs. It is the busiest route, so it reads the request itself and validates each job once."""

import asyncio
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from pydantic_core import from_json

from inturn.app.app import App
from inturn.client import Client
from inturn.client.submissions import write_submission
from inturn.http.access import app_of, connected_client
from inturn.http.bodies import first_byte, json_response, read_body, too_large
from inturn.http.parameters import idempotency_key_of, seconds_to_wait
from inturn.http.problems import HttpError
from inturn.http.waiting import Stopping, while_connected
from inturn.wire import tracing
from inturn.wire.bodies import read_exact_object
from inturn.wire.callbacks import path_segment
from inturn.wire.envelope import Message, Properties
from inturn.wire.errors import InturnError, InvalidRequest
from inturn.wire.limits import MAX_BODY, MAX_DEPTH, MB
from inturn.wire.status import Outcome
from inturn.wire.submission import INTERNAL
from inturn.wire.values.numbers import with_exact_numbers

MAX_LIST = 10_000
MAX_LIST_BODY = 8 * MB


async def submit_jobs(request: Request) -> Response:
    """Submit a job, or a list of them.

    A list is checked whole before any of it is sent, and keeps its order per key.
    """
    wait = _wait_of(request) if request.scope["query_string"] else 0
    body = await read_body(request, MAX_LIST_BODY)
    app, client, idempotency_key = app_of(request), request.app.state.client, idempotency_key_of(request)
    now, is_list = client.clock(), first_byte(body) == b"["
    if not is_list and len(body) > MAX_BODY:
        raise too_large(MAX_BODY)

    with tracing.sending("submit", app.name):
        properties = client.properties(now)
        if is_list:
            written = _write_list(app, _read_list(body), idempotency_key, now, properties)
        else:
            written = [write_job(app, read_exact_object(body), idempotency_key, now, properties)]
        await connected_client(request)
        await client.transport.send([message for message, _ in written], [job_id for _, job_id in written])

    answers: list[Any] = [{"key": message.key, "id": job_id} for message, job_id in written]
    if wait:
        with suppress(Stopping):
            await while_connected(request, _fill_in_outcomes(client, answers, wait))
    status = 200 if wait and all(isinstance(answer, Outcome) for answer in answers) else 202
    if is_list:
        return json_response(answers, status)
    message, job_id = written[0]
    place = f"/v1/keys/{path_segment(message.key)}/jobs/{path_segment(job_id)}"
    return json_response(answers[0], status, {"location": quote(request.scope.get("root_path", "")) + place})


def write_job(app: App, fields: Any, default_id: str | None, now: int, properties: Properties) -> tuple[Message, str]:
    """Check a job against the app's code, which a client cannot, and write its message."""
    if default_id and isinstance(fields, dict) and fields.get("id") in (None, ""):
        fields["id"] = default_id
    message, job_id = write_submission(app.names, fields, now, properties)
    for field, value in (("key", message.key), ("job", fields["job"])):
        if value.startswith(INTERNAL):
            raise InvalidRequest(f'A {field} may not start with "{INTERNAL}", which is kept for inturn itself.', field)
    app.job_named(fields["job"]).arguments.check(fields.get("args") or {})
    return message, job_id


def _read_list(body: bytes) -> list[Any]:
    try:
        jobs: list[Any] = with_exact_numbers(body, from_json(body.removeprefix(BOM_UTF8), cache_strings="keys"))
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InvalidRequest(f"The JSON is nested more than {MAX_DEPTH} levels deep.") from None
        raise InvalidRequest(f"The body is not valid JSON: {error}.") from None
    if len(jobs) > MAX_LIST:
        raise HttpError(413, f"The list has {len(jobs):,} jobs; the limit is {MAX_LIST:,}. Send it in parts.")
    return jobs


def _write_list(
    app: App, jobs: list[Any], idempotency_key: str | None, now: int, properties: Properties
) -> list[tuple[Message, str]]:
    written = []
    for position, fields in enumerate(jobs):
        try:
            written.append(write_job(app, fields, idempotency_key and f"{idempotency_key}:{position}", now, properties))
        except InvalidRequest as error:
            field = f"{position}.{error.field}" if error.field else str(position)
            raise InvalidRequest(f"Job {position} of the list: {error} Nothing was sent.", field) from None
    return written


def _wait_of(request: Request) -> float:
    for name in request.query_params:
        # Ignoring ?delay=1h would run the job at once.
        if name != "wait":
            raise InvalidRequest(f'Unknown parameter "{name[:100]}". A job\'s fields go in the body.', name[:100])
    return seconds_to_wait(request.query_params.get("wait"))


async def _fill_in_outcomes(client: Client, answers: list[Any], seconds: float) -> None:
    async def fill_in(position: int) -> None:
        # The job is accepted whatever happens now. An error would make the caller submit it again.
        with suppress(InturnError):
            answers[position] = await client.job(**answers[position]).outcome(seconds)

    await asyncio.gather(*map(fill_in, range(len(answers))))
