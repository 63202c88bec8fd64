"""Callbacks: how a mailbox is named, what its waiter gets, and the signed URL that opens it."""

import hmac
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Container, Generator, Mapping, Sequence
from dataclasses import dataclass
from email.message import Message as MimeHeaders
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self
from urllib.parse import quote

import orjson
from pydantic import BaseModel, Field
from pydantic_core import from_json

from inturn.wire.envelope import WAITER_HEADER, Outgoing, job_address
from inturn.wire.errors import InturnError, InvalidRequest
from inturn.wire.fields import whole_number_as_text
from inturn.wire.limits import MAX_KEY_BYTES

if TYPE_CHECKING:
    from inturn.wire.internal import Record

WITHDRAW = b'{"op":"withdraw"}'

_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.-]+)""")


class CallbackTimeout(InturnError, TimeoutError):
    """No callback came in time."""


class CallbackAnswer(BaseModel):
    """What a waiter is sent."""

    source: str
    serial: str
    state: Literal["delivered", "timeout"]
    content_type: str | None = None
    body: str | None = Field(default=None, description="The body, if it is UTF-8 text.")
    body_base64: str | None = Field(default=None, description="The body otherwise.")
    number: int | None = Field(default=None, description="With `many`: its place among the mailbox's, from 1.")


class CallbackReceipt(BaseModel):
    """What a callback's sender is told, if it asked for a reply."""

    first: bool = Field(description="False if the mailbox had a callback already.")


@dataclass(frozen=True, slots=True)
class Callback:
    source: str
    serial: str
    body: bytes
    content_type: str | None = None

    @property
    def text(self) -> str:
        return self.body.decode(charset_of(self.body, self.content_type)).removeprefix("\ufeff")

    def json(self) -> Any:
        return from_json(self.text)


class Ticket:
    """A claim on a callback. Give the vendor its `serial` or `url`, then await it, or with `many` loop over it."""

    def __init__(
        self, app: str, source: str, serial: str, deadline: int, wait: Callable[[], Awaitable[Callback]], many: bool
    ) -> None:
        # A mailbox sends all that it has again when a wait is renewed, as after a reconnect.
        self._read: set[Callback] | None = set() if many else None
        self._timeout: CallbackTimeout | None = None
        self.source = source
        self.serial = serial
        self._app = app
        self._deadline = deadline
        self._wait = wait

    @property
    def url(self) -> str:
        """Where to post the callback. It is signed, opens this mailbox only, and expires with the wait."""
        base, secret = os.environ.get("INTURN_PUBLIC_URL"), os.environ.get("INTURN_SIGNING_KEY")
        if not base or not secret:
            raise InturnError(
                "ticket.url needs INTURN_PUBLIC_URL (where vendors reach the API) and INTURN_SIGNING_KEY, "
                "with the same values in workers, clients and the API."
            )
        expires = self._deadline // 1000 + 1
        signature = sign_mailbox(secret, self._app, self.source, self.serial, expires)
        path = f"/v1/callbacks/{path_segment(self.source)}/{path_segment(self.serial)}"
        return f"{base.rstrip('/')}{path}?expires={expires}&signature={signature}"

    def __await__(self) -> Generator[Any, None, Callback]:
        return (self._wait() if self._read is None else anext(self)).__await__()

    def __aiter__(self) -> Self:
        if self._read is None:
            raise TypeError("This ticket is for one callback. To loop over several, open it with many=True.")
        return self

    async def __anext__(self) -> Callback:
        """It never just ends: the loop is left by its body, or by CallbackTimeout."""
        assert self._read is not None
        while self._timeout is None:
            try:
                callback = await self._wait()
            except CallbackTimeout as timeout:
                self._timeout = timeout
            else:
                if callback not in self._read:
                    self._read.add(callback)
                    return callback
        raise self._timeout


def path_segment(text: str) -> str:
    # Left as they are, an HTTP client would resolve these two and call another route.
    return "%2E" * len(text) if text in (".", "..") else quote(text, safe="")


def charset_of(body: bytes, content_type: str | None) -> str:
    """The one that the content type names, or else the XML declaration."""
    headers, declared = MimeHeaders(), _XML_ENCODING.match(body)
    headers["content-type"] = content_type or ""
    return headers.get_content_charset() or (declared[1].decode() if declared else "utf-8")


def sign_mailbox(secret: str, app: str, source: str, serial: str, expires: int) -> str:
    return hmac.new(secret.encode(), orjson.dumps([app, source, serial, expires]), "sha256").hexdigest()


def mailbox_key(source: str, serial: str | int) -> str:
    """The routing key under which a callback and its waiter meet."""
    serial = whole_number_as_text(serial)
    if not isinstance(source, str) or not source or "/" in source:
        raise InvalidRequest('A callback\'s source is text that is not empty and has no "/".', "source")
    if not isinstance(serial, str) or not serial:
        raise InvalidRequest("A callback's serial is a whole number, or text that is not empty.", "serial")
    key = f"{source}/{serial}"
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        raise InvalidRequest("A callback's source and serial must be valid Unicode text.", "serial") from None
    if size > MAX_KEY_BYTES:
        raise InvalidRequest(f"Source and serial together may take {MAX_KEY_BYTES - 1} bytes.", "serial")
    return key


def check_mailbox_key(key: str) -> None:
    source, _, serial = key.partition("/")
    if not source or not serial:
        raise InvalidRequest(f'A callback\'s routing key is "<source>/<serial>", not "{key}".', "key")


def write_answer(key: str, body: bytes | None, content_type: str | None = None) -> bytes:
    """The answer for a mailbox's waiters. With no body it tells them that their time is up."""
    source, _, serial = key.partition("/")
    answer = {"source": source, "serial": serial}
    if body is None:
        return orjson.dumps(answer | {"state": "timeout"})
    try:
        content = {"body": body.decode()}
    except UnicodeDecodeError:
        content = {"body_base64": b64encode(body).decode()}
    return orjson.dumps(answer | {"state": "delivered", "content_type": content_type} | content)


def read_answer(answer: dict[str, Any]) -> Callback:
    if "refused" in answer:
        raise InturnError(answer["error"])
    source, serial = answer["source"], answer["serial"]
    if answer["state"] == "timeout":
        raise timed_out(source, serial)
    body = answer["body"].encode() if "body" in answer else b64decode(answer["body_base64"])
    return Callback(source, serial, body, answer["content_type"])


def timed_out(source: str, serial: str, detail: str = "") -> CallbackTimeout:
    return CallbackTimeout(f'No callback from "{source}" for serial "{serial}" came in time. {detail}'.rstrip())


class JobWait(NamedTuple):
    """A job's record of a mailbox that it has opened."""

    key: str
    deadline: int
    signal: str
    """The name under which the answer reaches the job."""
    answer: str | None = None
    """Once the job has read it, so that a retry which resumes has it too."""

    @classmethod
    def read(cls, data: Sequence[Any]) -> "JobWait":
        key, deadline, signal, answer = data
        return cls(key=key, deadline=deadline, signal=signal, answer=answer)

    def write(self) -> tuple[Any, ...]:
        """The data of its record."""
        return self.key, self.deadline, self.signal, self.answer

    def request(self, job_key: str, job_id: str, body: bytes) -> Outgoing:
        headers = {WAITER_HEADER: job_address(job_key, job_id, self.signal)}
        return Outgoing.of("control", self.key, body, headers=headers)


def withdrawals(key: str, job_id: str, records: Mapping[str, "Record"], signals: Container[str]) -> list[Outgoing]:
    """What ends the unanswered waits of a job that is over."""
    requests = []
    for record in records.values():
        if record[0] == "expect" and not (wait := JobWait.read(record[2])).answer and wait.signal not in signals:
            requests.append(wait.request(key, job_id, WITHDRAW))
    return requests
