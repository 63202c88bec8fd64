"""Posting outcomes to webhooks. Each post is a job, so it is retried durably and a key's posts keep their order."""

import asyncio
import logging
from datetime import UTC, datetime
from functools import cache
from ssl import SSLContext
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from inturn.app.app import App
from inturn.app.context import Context, running_job
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Fail, RetryAfter
from inturn.app.hooks import Webhook
from inturn.hooks.secrets import webhook_key
from inturn.wire.envelope import JSON
from inturn.wire.errors import InturnError
from inturn.wire.submission import WEBHOOK_JOB

if TYPE_CHECKING:
    from standardwebhooks import Webhook as Signer

_GONE = 410
_LONGEST_RETRY_AFTER_SECONDS = 3600


class WebhookFailed(InturnError):
    """The receiver did not take the outcome this time."""


def jobs(app: App) -> dict[str, JobDefinition]:
    """The job behind each of the app's webhooks. Raises if a secret is missing or malformed."""
    return {job.name: job for job in map(_job_for, app.webhooks.values())}


def _job_for(webhook: Webhook) -> JobDefinition:
    signer = _signer(webhook)
    logging.getLogger("httpx").addFilter(_is_not_of_a_webhook)

    async def post(ctx: Context, outcome: dict[str, Any]) -> None:
        # The job's id is the same on every attempt, and when an operator retries it.
        body, message_id, now = to_json(outcome), f"msg_{ctx.id}", datetime.now(UTC)
        headers = {
            "content-type": JSON,
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signer.sign(message_id, now, body.decode()),
        }
        _check_response(webhook, *await _send(webhook, body, headers))

    return JobDefinition(post, f"{WEBHOOK_JOB}{webhook.name}", retry=webhook.retry)


def _is_not_of_a_webhook(_: logging.LogRecord) -> bool:
    """httpx logs each request's URL, and a webhook's may hold a secret."""
    context = running_job.get()
    return context is None or not context.job.startswith(WEBHOOK_JOB)


def _signer(webhook: Webhook) -> "Signer":
    # Imported here and below, so that a worker with no webhooks does not load an HTTP client.
    from standardwebhooks import Webhook as Signer

    return Signer(webhook_key(webhook.secret(), webhook.secret_env))


async def _send(webhook: Webhook, body: bytes, headers: dict[str, str]) -> tuple[int, str]:
    """The status and its Retry-After. The response's body is never read, so its size does not matter."""
    import httpx

    try:
        async with (
            asyncio.timeout(webhook.timeout),
            httpx.AsyncClient(verify=_tls(), follow_redirects=False, timeout=None) as http,
            http.stream("POST", webhook.url, content=body, headers=headers) as response,
        ):
            return response.status_code, response.headers.get("retry-after", "")
    except TimeoutError:
        raise WebhookFailed(f'Webhook "{webhook.name}" did not answer within {webhook.timeout:g} s.') from None
    except httpx.HTTPError as error:
        raise WebhookFailed(f'Webhook "{webhook.name}" was not reached: {type(error).__name__}: {error}') from None


def _check_response(webhook: Webhook, status: int, retry_after: str) -> None:
    if 200 <= status < 300:
        return
    problem = f'Webhook "{webhook.name}" answered {status}.'
    if status == _GONE:
        raise Fail(f"{problem} It wants no more outcomes.")
    if 300 <= status < 400:
        raise WebhookFailed(f"{problem} Redirects are not followed; give the app the final URL.")
    # RetryAfter spends no attempt, so without a time limit a receiver could keep the job forever.
    if retry_after.isdecimal() and webhook.retry.within is not None:
        raise RetryAfter(min(max(float(retry_after), 1), _LONGEST_RETRY_AFTER_SECONDS), problem)
    raise WebhookFailed(problem)


@cache
def _tls() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()
