"""A URL template, cut so that a job's values can fill a path segment or a query value, and nothing else."""

import re
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, urlencode

import httpx

from inturn.app.errors import Fail
from inturn.declarative.templates import Reference, Template, Values

_escape = partial(quote, safe="")


@dataclass(frozen=True)
class Address:
    base: Template
    """Up to the path. Only the file and the environment fill it."""
    segments: list[Template]
    query: Template

    @classmethod
    def of(cls, url: Template) -> "Address":
        pieces: list[list[str | Reference]] = [[]]
        query: list[str | Reference] | None = None
        for part in url.parts:
            for token in re.findall(r"://|[/?#:]|[^/?#:]+", part) if isinstance(part, str) else [part]:
                if token == "#":
                    raise ValueError('A "#" and what follows it are never sent. Write %23 for the character.')
                if query is not None:
                    query.append(token)
                elif token == "?":
                    query = []
                elif token == "/":
                    pieces.append([])
                else:
                    pieces[-1].append(token)
        base, *segments = (Template(tuple(piece)) for piece in pieces)
        for reference in base.references:
            if reference.path[0] not in ("env", "secret"):
                raise ValueError(
                    f"{reference} would let a job choose the host. Only the file and the environment may: "
                    'put it in the path, after a "/".'
                )
        address = cls(base, segments, Template(tuple(query or ())))
        if not base.references and address.base_url({}).userinfo:
            raise ValueError('Keep the password out of the file: auth = { user = "...", password = "{{ secret.X }}" }.')
        return address

    def base_url(self, values: Values) -> httpx.URL:
        try:
            url = httpx.URL(self.base.text(values))
            if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16:
                return url
        except (httpx.InvalidURL, ValueError):
            pass
        source = "".join(f" Check {reference}." for reference in self.base.references)
        raise ValueError(f"The URL must start with http:// or https:// and a host, or the step name a service.{source}")

    def fill(self, values: Values, more_query: list[tuple[str, str]]) -> httpx.URL:
        base = self.base_url(values)
        path = base.raw_path.decode().partition("?")[0]
        if self.segments:
            path = "/".join([path.rstrip("/"), *(_segment(segment, values) for segment in self.segments)])
        queries = [base.query.decode(), self.query.text(values, _escape), urlencode(more_query, quote_via=quote)]
        query = "&".join(filter(None, queries))
        target = quote(f"{path}?{query}" if query else path, safe="/?%:@!$&'()*+,;=[]")
        try:
            return base.copy_with(raw_path=target.encode())
        except httpx.InvalidURL:
            raise Fail("The URL is too long.") from None


def _segment(segment: Template, values: Values) -> str:
    text = segment.text(values, _escape)
    # No encoding makes these safe: proxies and servers read "%2E%2E" as "..", and drop an empty segment.
    if segment.references and text in ("", ".", ".."):
        raise Fail(f'{segment.references[0]} makes the path segment "{text}", which would address another resource.')
    return text
