"""Making a step's call, and what its answer means for the step."""

import asyncio
import re
import time
import zlib
from contextlib import aclosing, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx
from pydantic_core import from_json

from inturn.app.errors import Fail, RetryAfter
from inturn.app.retry import Retry
from inturn.declarative.connections import Connections
from inturn.declarative.environment import MASK, Environment
from inturn.wire.callbacks import charset_of
from inturn.wire.errors import InturnError
from inturn.wire.limits import MAX_ERROR_CHARS
from inturn.wire.values.numbers import with_exact_numbers

CONNECT_SECONDS = 10
LONGEST_RETRY_AFTER = 86_400
RETRY_AFTER_LIMIT_MS = 3_600_000
_EXCERPT = 300
# Of a callback's URL, which a service that refuses a request may quote.
_SIGNATURE = re.compile(r"(signature(?:=|%3D|\\u003d))[0-9a-f]{64}")


class CallFailed(InturnError):
    """A call that is worth another attempt."""


class CallRetry(Retry):
    """A Retry-After spends no attempt, so without an end to it a service could hold the key for ever."""

    def next_try(self, attempts: int, first_failure: int, now: int, asked_for: int | None = None) -> int | None:
        is_past_limit = self.within is None and now >= first_failure + RETRY_AFTER_LIMIT_MS
        if asked_for is not None and (is_past_limit or self.attempts == 1):
            return None
        return super().next_try(attempts, first_failure, now, asked_for)


@dataclass(frozen=True)
class Answer:
    status: int
    text: str


class Caller:
    def __init__(self, environment: Environment, connections: Connections, max_response_bytes: int) -> None:
        self.environment = environment
        self._connections = connections
        self._limit = max_response_bytes

    async def call(self, request: httpx.Request, label: str, seconds: float, *, once: bool, needs_body: bool) -> Answer:
        """Raises unless the status is 2xx."""
        request.extensions["timeout"] = {"connect": CONNECT_SECONDS}
        # A call with no second chance neither waits its turn nor risks a connection that has gone stale.
        connection = self._connections.fresh() if once else self._connections.shared(request.url)
        try:
            async with (
                connection as transport,
                asyncio.timeout(seconds),
                aclosing(await transport.handle_async_request(request)) as response,
            ):
                body = await self._read(response)
        except TimeoutError:
            trouble = f"timed out after {seconds:g} s"
        except (httpx.TransportError, OSError) as error:
            trouble = f"failed: {type(error).__name__} {self._excerpt(str(error), request)}".strip()
        else:
            text = text_of(body or b"", response.headers.get("content-type"))
            if not response.is_success:
                raise self._refusal(request, label, response, text)
            if needs_body and body is None:
                raise Fail(
                    f"The answer to {label} is over {self._limit:,} bytes, or compressed in a way not asked for."
                )
            return Answer(response.status_code, text)
        # Raised out here, so that the traceback does not carry the library's error and what it quotes.
        raise CallFailed(f"{label} {trouble}")

    async def _read(self, response: httpx.Response) -> bytes | None:
        """The body, or None if it is too large or cannot be unpacked."""
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > self._limit:
                return None
        if not body or response.headers.get("content-encoding", "identity").lower() == "identity":
            return bytes(body)
        # httpx would unpack each chunk whole, however much it grows.
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
        with suppress(zlib.error):
            unpacked = unpacker.decompress(body, self._limit + 1)
            if len(unpacked) <= self._limit and unpacker.eof and not unpacker.unused_data:
                return unpacked
        return None

    def _refusal(self, request: httpx.Request, label: str, response: httpx.Response, text: str) -> Exception:
        status = response.status_code
        message = f"{label} answered {status}"
        if 300 <= status < 400:
            return Fail(f"{message}. Redirects are not followed; put the final URL in the file.")
        if text:
            message += f": {self._excerpt(text, request)}"
        if status not in (408, 429) and status < 500:
            return Fail(message)
        wait = retry_after(response.headers.get("retry-after", ""))
        return CallFailed(message) if wait is None else RetryAfter(wait, message)

    def describe(self, cause: str, lead: str, text: str, request: httpx.Request | None = None) -> str:
        """An error's message, with the start of the answer that led to it."""
        quoted = f": {self._excerpt(text, request)}" if text else "."
        return f"{self._excerpt(cause, request, MAX_ERROR_CHARS)} {lead}{quoted}"

    def _excerpt(self, text: str, request: httpx.Request | None = None, length: int = _EXCERPT) -> str:
        if request and (credentials := request.headers.get("authorization", "").rpartition(" ")[2]):
            text = text.replace(credentials, MASK)
        # Masked before it is cut, or half a secret could slip through.
        return " ".join(self.environment.mask_error(_SIGNATURE.sub(rf"\1{MASK}", text)).split())[:length]


def decode(text: str) -> Any:
    """JSON if it is that, whatever the content type says, and otherwise the text."""
    try:
        return with_exact_numbers(text.encode(), from_json(text, allow_inf_nan=False))
    except ValueError:
        return text


def retry_after(header: str) -> float | None:
    """In seconds. At least one, since such a retry spends no attempt and must not spin."""
    try:
        when = parsedate_tz(header)
        seconds = mktime_tz(when) - time.time() if when else float(header)
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 1), LONGEST_RETRY_AFTER) if when or seconds >= 0 else None


def text_of(body: bytes, content_type: str | None) -> str:
    try:
        text = body.decode(charset_of(body, content_type), errors="replace")
    except (LookupError, ValueError):
        text = body.decode(errors="replace")
    return text.removeprefix("\ufeff")
