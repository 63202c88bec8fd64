"""Finding fields in an event, whether they are in a header, the query, a form, JSON or XML."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

from inturn.hooks.forms import named_charset, read_form, read_multipart
from inturn.hooks.xml import read_xml
from inturn.wire.bodies import read_exact_object
from inturn.wire.callbacks import charset_of
from inturn.wire.envelope import JSON
from inturn.wire.errors import InvalidRequest, did_you_mean
from inturn.wire.values.numbers import write_json

FORM = "application/x-www-form-urlencoded"
HEADER = "header:"

_JSON_TEXT = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in range(0x20)}
_UNDECODED = re.compile("[\udc80-\udcff]")
_STARTS_AS_A_FORM = re.compile(rb"[\w%]")


class MissingField(InvalidRequest):
    """The event has no such field."""


class Content(NamedTuple):
    body: bytes
    content_type: str | None

    @property
    def text(self) -> str:
        charset = charset_of(*self)
        try:
            return self.body.decode(charset).removeprefix("\ufeff")
        except (ValueError, LookupError):
            raise InvalidRequest(f'The body is not text in "{charset}". Name its charset in Content-Type.') from None


class Payload:
    """A request's fields. The body is parsed only if one is not in the query, so otherwise it can be any bytes."""

    def __init__(self, query: bytes, content: Content, headers: Mapping[str, str] = MappingProxyType({})) -> None:
        self.content = content
        self._query = read_query(query)
        self._charset_in_query = named_charset(query)
        self._headers = headers

    def find(self, path: str) -> Any:
        """The field's value, or None."""
        if path.startswith(HEADER):
            return self._headers.get(path.removeprefix(HEADER).strip())
        found = find(self._query, path)
        return find(self._document, path) if found is None else found

    def require(self, path: str) -> Any:
        if (found := self.find(path)) is None:
            raise MissingField(f'The request has no field "{path}".{did_you_mean(path, self.fields())}', path)
        return found

    def name(self, path: str) -> str:
        """A serial, source, key or id."""
        value = as_value(self.require(path))
        if type(value) not in (str, int) or not (text := str(value).strip()):
            raise InvalidRequest(f'The field "{path}" must hold one value: text or a whole number, not empty.', path)
        return text

    def fields(self) -> dict[str, Any]:
        return fields_of(self._document) | self._query

    @property
    def is_json(self) -> bool:
        return self.content.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))

    @cached_property
    def _document(self) -> Any:
        body, content_type = self.content
        if content_type and content_type.lower().startswith("multipart/form-data"):
            parts = read_multipart(body, content_type)
            return _grouped((name, part if isinstance(part, str) else Content(*part)) for name, part in parts)
        if _STARTS_AS_A_FORM.match(body) and (charset := named_charset(body) or self._charset_in_query):
            return _grouped(read_form(body, charset))
        # By its first character, since vendors often label JSON and XML as a form or as plain text.
        document = _read_document(self.content.text)
        return _grouped(read_form(body, charset_of(body, content_type))) if document is None else document


def read_query(query: bytes) -> dict[str, Any]:
    return _grouped(read_form(query, named_charset(query) or "utf-8"))


def read_json(text: str) -> Any:
    """Unlike strict JSON, text may hold the control characters that a user has typed."""
    try:
        return _read_strict_json(text)
    except InvalidRequest:
        return _read_strict_json(_JSON_TEXT.sub(lambda match: match[0].translate(_JSON_ESCAPES), text))


def _read_strict_json(text: str) -> Any:
    body = text.encode(errors="surrogateescape")
    if text.lstrip().startswith("{"):
        return read_exact_object(body)
    if len(wrapped := read_exact_object(b'{"":%b}' % body)) > 1:
        raise InvalidRequest("The body is not valid JSON: more follows its first value.")
    return wrapped[""]


def find(node: Any, path: str) -> Any:
    if isinstance(node, Element):
        found = _find_in_xml(node, path)
        if found is not None or len(node):
            return found
        # It may hold a document as its text.
        node = node.text
    if isinstance(node, str | Content):
        node = _read_document(node if isinstance(node, str) else node.text)
    if isinstance(node, Element):
        return _find_in_xml(node, path)
    if isinstance(node, list):
        node = {str(position): item for position, item in enumerate(node)}
    if not isinstance(node, dict):
        return None
    first, _, rest = path.partition(".")
    return node[path] if path in node else find(node.get(first), rest) if rest else None


def fields_of(node: Any) -> dict[str, Any]:
    if isinstance(node, str | Content):
        node = _read_document(node if isinstance(node, str) else node.text)
    if isinstance(node, Element):
        return _grouped([*_attributes(node), *((_local(child.tag), child) for child in node)])
    return node if isinstance(node, dict) else {}


def as_value(found: Any) -> Any:
    """What was found, in JSON's types."""
    if isinstance(found, Element):
        return as_value(fields_of(found)) if len(found) else found.text or ""
    if isinstance(found, Content):
        return found.text
    if isinstance(found, str) and _UNDECODED.search(found):
        raise InvalidRequest('A field is not text in the form\'s charset. Name that in Content-Type or in "charset".')
    if isinstance(found, dict):
        return {name: as_value(value) for name, value in found.items()}
    return [as_value(item) for item in found] if isinstance(found, list) else found


def as_text(value: Any) -> str:
    """For comparing a value from JSON with one from XML or a form, which have only text."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def as_content(found: Any) -> Content:
    """What was found, as a callback's body."""
    if isinstance(found, Content):
        return found
    if isinstance(found, Element) and len(found):
        found.tail = None
        return Content(tostring(found, "unicode").encode(), "application/xml")
    value = found if isinstance(found, str) else as_value(found)
    if not isinstance(value, str):
        return Content(write_json(value), JSON)
    try:
        # Named, since the text may be XML that still declares the charset it came in.
        return Content(value.encode(), "text/plain; charset=utf-8")
    except UnicodeEncodeError:
        return Content(value.encode(errors="surrogateescape"), "text/plain")


def _read_document(text: str) -> Any:
    text = text.lstrip()
    if text.startswith("<"):
        return read_xml(text)
    return read_json(text) if text.startswith(("{", "[")) else None


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes more than once has a list."""
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


def _find_in_xml(root: Element, path: str) -> Any:
    """The path starts as near the root as its first name is found, so an envelope need not be spelt out."""
    first, _, rest = path.partition(".")
    level = [root]
    while level:
        named = [fields for fields in map(fields_of, level) if path in fields or first in fields]
        if len(named) > 1:
            raise InvalidRequest(f'The XML has "{first}" in several places. Name its parent too.', path)
        if named:
            return find(named[0], path)
        level = [child for parent in level for child in parent]
    if _local(root.tag) != first:
        return None
    return find(root, rest) if rest else root


def _attributes(element: Element) -> list[tuple[str, Any]]:
    return [(_local(name), value) for name, value in element.items()]


def _local(name: str) -> str:
    return name.rpartition("}")[2]
