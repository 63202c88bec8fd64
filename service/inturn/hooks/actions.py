"""What a hook's or a subscription's function returns."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from inturn.hooks.request import Request
from inturn.wire.envelope import JSON
from inturn.wire.values.numbers import write_json


@dataclass(init=False)
class Submit:
    """Submit a job: its name, its function or `function.with_args(...)`. It takes every option of `Client.submit`.

    Without an `id` it gets one from the event's, so an event that comes twice runs once.
    """

    job: object
    key: str | int
    options: dict[str, Any] = field(repr=False)

    def __init__(self, job: object, *, key: str | int, **options: Any) -> None:
        self.job, self.key = job, key
        self.options = {name: value for name, value in options.items() if value is not None}


@dataclass(frozen=True)
class Deliver:
    """Deliver a callback, as `Client.deliver` does. Without a body it delivers the event's own."""

    source: str
    serial: str | int
    body: bytes | str | None = field(default=None, repr=False)
    _: KW_ONLY
    content_type: str | None = None


@dataclass(init=False)
class Reply:
    """What a hook's caller is told, once the broker has the rest. A mapping or a list is sent as JSON."""

    body: bytes
    status: int
    content_type: str
    headers: dict[str, str]

    def __init__(
        self,
        body: bytes | str | Mapping[str, Any] | list[Any] = b"",
        *,
        status: int = 200,
        content_type: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not 200 <= status <= 599:
            raise ValueError(f"A reply's status is from 200 to 599, not {status}.")
        is_text = isinstance(body, bytes | str)
        self.body = body.encode() if isinstance(body, str) else body if isinstance(body, bytes) else write_json(body)
        self.status = status
        self.content_type = content_type or ("text/plain" if is_text else JSON)
        self.headers = dict(headers or {})
        head = "".join([self.content_type, *self.headers, *self.headers.values()])
        if not (head.isascii() and head.isprintable()):
            raise ValueError("A reply's headers must be printable ASCII. Percent-encode anything else.")

    @property
    def text(self) -> str:
        return self.body.decode()


Action = Submit | Deliver | Reply
Returned = Action | Sequence[Action] | None
Handler = Callable[[Request], Returned | Awaitable[Returned]]


def actions_in(returned: object) -> list[Action]:
    actions: list[Any] = list(returned) if isinstance(returned, list | tuple) else [returned]
    for action in actions:
        if not isinstance(action, Action | None):
            raise TypeError(
                f"The function returned {type(action).__name__}. It returns Submit, Deliver, Reply, "
                "a list of those, or None to ignore the event."
            )
    return [action for action in actions if action is not None]
