"""Finding fields in a vendor's request, whether they are in the query, a form, JSON or XML."""

from collections.abc import AsyncGenerator, Iterable
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser
from fastapi import Request
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from inturn.http.bodies import read_body
from inturn.wire.bodies import read_exact_object
from inturn.wire.callbacks import charset_of
from inturn.wire.envelope import JSON
from inturn.wire.errors import InvalidRequest, did_you_mean
from inturn.wire.limits import MAX_DEPTH
from inturn.wire.values.numbers import write_json

FORM = "application/x-www-form-urlencoded"
MAX_FORM_FIELDS = 1_000
# Each name carries its namespace, so a long one would be copied for every element.
_MAX_XML_NAME = 1_000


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

    def __init__(self, query: bytes, content: Content, parts: dict[str, Any] | None = None) -> None:
        self.content = content
        self._query = _read_form(Content(query, None))
        self._parts = parts

    @classmethod
    async def of(cls, request: Request) -> "Payload":
        query, body = request.scope["query_string"], await read_body(request)
        if not body:
            return cls(query, Content(query, FORM), {})
        content = Content(body, request.headers.get("content-type"))
        is_multipart = (content.content_type or "").lower().startswith("multipart/form-data")
        return cls(query, content, await _read_multipart(request.headers, body) if is_multipart else None)

    def find(self, path: str) -> Any:
        """The field's value, or None."""
        found = find(self._query, path)
        return find(self._document, path) if found is None else found

    def require(self, path: str) -> Any:
        if (found := self.find(path)) is None:
            raise InvalidRequest(f'The request has no field "{path}".{did_you_mean(path, self.fields())}', path)
        return found

    def name(self, path: str) -> str:
        """A serial, source, key or id."""
        value = as_value(self.require(path))
        if type(value) not in (str, int) or not (text := str(value).strip()):
            raise InvalidRequest(f'The field "{path}" must hold one value: text or a whole number, not empty.', path)
        return text

    def fields(self) -> dict[str, Any]:
        return fields_of(self._document) | self._query

    @cached_property
    def _document(self) -> Any:
        if self._parts is not None:
            return self._parts
        # By its first character, since vendors often label JSON and XML as a form or as plain text.
        document = _read_document(self.content.text)
        return _read_form(self.content) if document is None else document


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
    if isinstance(found, dict):
        return {name: as_value(value) for name, value in found.items()}
    return [as_value(item) for item in found] if isinstance(found, list) else found


def as_content(found: Any) -> Content:
    """What was found, as a callback's body."""
    if isinstance(found, Content):
        return found
    if isinstance(found, Element) and len(found):
        found.tail = None
        return Content(tostring(found, "unicode").encode(), "application/xml")
    value = as_value(found)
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
        return _read_xml(text)
    if text.startswith(("{", "[")):
        body = text.encode(errors="surrogateescape")
        return read_exact_object(body) if text[0] == "{" else read_exact_object(b'{"":%b}' % body)[""]
    return None


def _read_form(content: Content) -> dict[str, Any]:
    try:
        # Bytes that are not in the charset survive as surrogates, so a field can still be passed on whole.
        pairs = parse_qsl(
            content.text,
            keep_blank_values=True,
            encoding=charset_of(*content),
            errors="surrogateescape",
            max_num_fields=MAX_FORM_FIELDS,
        )
    except InvalidRequest:
        raise
    except ValueError:
        raise InvalidRequest(f"A form or query may have {MAX_FORM_FIELDS:,} fields.") from None
    return _grouped(pairs)


async def _read_multipart(headers: Headers, body: bytes) -> dict[str, Any]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    try:
        form = await MultiPartParser(headers, stream(), max_fields=MAX_FORM_FIELDS).parse()
    except (MultiPartException, ValueError) as error:
        raise InvalidRequest(f"The multipart form cannot be read: {error}") from None
    try:
        parts = [
            (name, part if isinstance(part, str) else Content(await part.read(), part.content_type))
            for name, part in form.multi_items()
        ]
    finally:
        await form.close()
    return _grouped(parts)


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes more than once has a list."""
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


class _BoundedTree(TreeBuilder):
    _depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InvalidRequest(f"The XML is nested more than {MAX_DEPTH} levels deep.")
        if max(map(len, (tag, *attributes))) > _MAX_XML_NAME:
            raise InvalidRequest(f"A name in the XML, with its namespace, has over {_MAX_XML_NAME:,} characters.")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def _read_xml(text: str) -> Element:
    parser = DefusedXMLParser(target=_BoundedTree(), forbid_dtd=True)
    try:
        parser.feed(text)
        root: Element = parser.close()
    except DefusedXmlException:
        raise InvalidRequest("The XML has a DOCTYPE, which is not accepted.") from None
    except (ParseError, UnicodeError) as error:
        raise InvalidRequest(f"The body is not valid XML: {error}.") from None
    return root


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
