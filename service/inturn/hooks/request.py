"""An event as its function sees it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from inturn.hooks.payloads import FORM, Content, Payload, as_value, read_json, read_query


class Headers(Mapping[str, str]):
    """Names are found in any letter case."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._values = {name.lower(): value for name, value in headers.items()}

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Request:
    """A call of a hook, or a message on a subscribed exchange. Make one yourself to test a function alone.

    Attributes:
        routing_key: A message's. Empty for a hook.
        id: The same each time that this event comes, if its verifier or subscription can tell.
    """

    def __init__(
        self,
        body: bytes | str = b"",
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | bytes = b"",
        method: str = "POST",
        routing_key: str = "",
        id: str | None = None,
    ) -> None:
        self.body = body.encode() if isinstance(body, str) else body
        self.headers = Headers(headers or {})
        self.method = method
        self.routing_key = routing_key
        self.id = id
        self._query = query if isinstance(query, bytes) else urlencode(query).encode()
        self._is_signed = False

    @property
    def content_type(self) -> str | None:
        return self.headers.get("content-type")

    @cached_property
    def query(self) -> dict[str, str]:
        """Of a name that comes more than once, the last value."""
        return {name: value[-1] if type(value) is list else value for name, value in read_query(self._query).items()}

    @property
    def text(self) -> str:
        return Content(self.body, self.content_type).text

    def json(self) -> Any:
        return read_json(self.text)

    def field(self, path: str, default: Any = None) -> Any:
        """A field of the query, or of a form, JSON or XML body, in JSON's types. Dots lead into nested ones."""
        found = self.payload.find(path)
        return default if found is None else as_value(found)

    def fields(self, path: str) -> list[Any]:
        """A field that can come any number of times. It is a list also if XML or a form has it once."""
        found = self.field(path, [])
        return found if isinstance(found, list) else [found]

    @cached_property
    def payload(self) -> Payload:
        # Signatures cover the body alone, so whoever has seen a signed call could add any query to it.
        query = b"" if self._is_signed else self._query
        if not self.body:
            return Payload(query, Content(query, FORM), self.headers)
        return Payload(query, Content(self.body, self.content_type), self.headers)

    def signed(self, content: Content | None = None) -> "Request":
        """A copy that takes no fields from the query. `content` is what a verifier has unwrapped from the body."""
        headers = dict(self.headers)
        if content:
            headers["content-type"] = content.content_type or ""
        copy = Request(content.body if content else self.body, headers=headers, query=self._query, method=self.method)
        copy._is_signed = True
        return copy
