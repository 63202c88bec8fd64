"""A step's HTTP request: its templates, and the encoding of each value for its place."""

import re
from base64 import b64encode
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlencode

import httpx

from inturn.app.context import Context
from inturn.declarative.address import Address
from inturn.declarative.templates import Template, Values, as_text, fill_tree, to_json

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NOT_THE_FILES = ("host", "content-length", "transfer-encoding", "connection", "inturn-fence", "inturn-attempt")
# What cannot stand in a header: control characters, anything past ASCII, and a space at either end.
_UNFIT_FOR_HEADER = re.compile(r"[^ -~]+|\A | \Z")


@dataclass(frozen=True)
class Request:
    method: str
    label: str
    """For errors: the URL as the file has it, so with no secret filled in."""
    address: Address
    query: dict[str, Any]
    headers: dict[str, Template]
    auth: dict[str, Template] | None
    json: Any
    form: dict[str, Any] | None

    def fill(self, values: Values, ctx: Context) -> httpx.Request:
        url = self.address.fill(values, _pairs(self.query, values))
        headers = {
            "user-agent": "inturn",
            "accept": "application/json, */*;q=0.5",
            "accept-encoding": "gzip",
            "idempotency-key": ctx.idempotency_key,
            "inturn-fence": str(ctx.fence),
            "inturn-attempt": str(ctx.attempt),
        }
        content = None
        if self.json is not None:
            content, headers["content-type"] = to_json(fill_tree(self.json, values)), "application/json"
        elif self.form is not None:
            content = urlencode(_pairs(self.form, values)).encode()
            headers["content-type"] = "application/x-www-form-urlencoded"
        if self.auth:
            headers["authorization"] = _basic(f"{self.auth['user'].text(values)}:{self.auth['password'].text(values)}")
        elif url.userinfo:
            headers["authorization"] = _basic(unquote(url.userinfo.decode()))
        for name, template in self.headers.items():
            if template.value(values) is not None:
                headers[name] = _UNFIT_FOR_HEADER.sub(lambda found: quote(found[0]), template.text(values))
        return httpx.Request(self.method, url, headers=headers, content=content)


def header_name(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError('A header\'s name is letters, digits and "-".')
    if name.lower() in _NOT_THE_FILES:
        raise ValueError("inturn sets this header itself.")
    return name.lower()


def _pairs(table: dict[str, Any], values: Values) -> list[tuple[str, str]]:
    """An array repeats its name, and a null is left out."""
    return [
        (name, as_text(item))
        for name, value in fill_tree(table, values).items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


def _basic(login: str) -> str:
    return f"Basic {b64encode(login.encode()).decode()}"
