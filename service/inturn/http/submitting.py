"""POST /v1/jobs. It is the busiest route, so it reads the request itself and validates each job once."""

from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from starlette.datastructures import QueryParams

from inturn.app.submissions import write_checked_submission, write_each
from inturn.client.outcomes import AwaitedJobs
from inturn.http.access import app_of, client_of, connected_transport
from inturn.http.auth import TOKEN
from inturn.http.bodies import first_byte, json_response, read_body, too_large
from inturn.http.lists import members_of
from inturn.http.parameters import idempotency_key_of, seconds_to_wait
from inturn.http.payloads import as_shown
from inturn.http.rights import check_submission, require
from inturn.http.tokens import Token
from inturn.http.waiting import Stopping, while_connected
from inturn.wire import tracing
from inturn.wire.bodies import read_exact_object
from inturn.wire.callbacks import path_segment
from inturn.wire.envelope import Message
from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_BODY, MB
from inturn.wire.status import Outcome
from inturn.wire.submission import replaces

MAX_LIST_BODY = 8 * MB
# Watching for a hang-up takes two tasks, which a wait of up to this long goes without.
_BRIEF_SECONDS = 0.5


async def submit_jobs(request: Request) -> Response:
    """Submit a job, or a list of them.

    A list is checked whole before any of it is sent, and keeps its order per key.
    """
    token: Token = request.scope[TOKEN]
    require(token, "submit")
    wait = _wait_of(request.scope["query_string"])
    body = await read_body(request, MAX_LIST_BODY)
    app, client, idempotency_key = app_of(request), client_of(request), idempotency_key_of(request)
    now, is_list = client.clock(), first_byte(body) == b"["
    if not is_list and len(body) > MAX_BODY:
        raise too_large(MAX_BODY)

    replacing: list[bool] = []

    def write(member: bytes) -> tuple[Message, str]:
        fields = read_exact_object(member)
        if "submitter" in fields:
            raise InvalidRequest('Leave out "submitter". The API fills in the name of your token.', "submitter")
        if token.name:
            fields["submitter"] = token.name
        if idempotency_key:
            _set_default_id(fields, f"{idempotency_key}:{len(replacing)}" if is_list else idempotency_key)
        message, job_id = write_checked_submission(app.names, fields, now, properties, app)
        check_submission(token, message.key, fields)
        replacing.append(replaces(fields))
        return message, job_id

    jobs = None
    try:
        with tracing.sending("submit", app.name):
            properties = client.properties(now)
            if is_list:
                messages, ids = write_each(members_of(body), write)
            else:
                message, job_id = write(body)
                messages, ids = [message], [job_id]
            transport = await connected_transport(client)
            jobs = AwaitedJobs(transport, messages, ids, replacing) if wait else None
            await (jobs.submit() if jobs else transport.send(messages, ids))
        outcomes = await _outcomes(request, jobs, wait) if jobs else []
    finally:
        if jobs:
            jobs.close()

    answers: list[Any] = [{"key": message.key, "id": job_id} for message, job_id in zip(messages, ids, strict=True)]
    for position, outcome in enumerate(outcomes):
        # The id may be that of a job which someone else had submitted.
        if outcome and ("read" in token.rights or outcome.submitter == token.name):
            answers[position] = as_shown(outcome, token, app)
    status = 200 if wait and all(isinstance(answer, Outcome) for answer in answers) else 202
    if is_list:
        return json_response(answers, status)
    place = f"/v1/keys/{path_segment(messages[0].key)}/jobs/{path_segment(ids[0])}"
    return json_response(answers[0], status, {"location": quote(request.scope.get("root_path", "")) + place})


def _set_default_id(fields: dict[str, Any], job_id: str) -> None:
    if fields.get("id") in (None, ""):
        fields["id"] = job_id
    elif fields.get("replace") and not fields.get("token"):
        fields["token"] = job_id


@lru_cache(maxsize=16)
def _wait_of(query: bytes) -> float:
    parameters = QueryParams(query)
    for name in parameters:
        # Ignoring ?delay=1h would run the job at once.
        if name != "wait":
            raise InvalidRequest(f'Unknown parameter "{name[:100]}". A job\'s fields go in the body.', name[:100])
    return seconds_to_wait(parameters.get("wait"))


async def _outcomes(request: Request, jobs: AwaitedJobs, seconds: float) -> list[Outcome | None]:
    """The jobs are accepted whatever happens now. An error would make the caller submit them again."""
    if not await jobs.wait(min(seconds, _BRIEF_SECONDS)) and seconds > _BRIEF_SECONDS:
        with suppress(Stopping):
            await while_connected(request, jobs.wait(seconds - _BRIEF_SECONDS))
    return jobs.outcomes()
