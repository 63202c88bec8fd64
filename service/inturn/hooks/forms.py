"""Reading URL-encoded and multipart forms, in the charset that they name."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from python_multipart.multipart import MultipartParser, parse_options_header

from inturn.wire.callbacks import charset_of
from inturn.wire.errors import InvalidRequest

MAX_FORM_FIELDS = 1_000

# HTML's own name for it, and those of Alipay, Tenpay and PayPal.
_CHARSET_FIELDS = ("_charset_", "charset", "_input_charset", "input_charset")
_CHARSET = re.compile(rb"(?:^|&)(?:%b)=([\w%%.:-]{1,40})(?=&|$)" % "|".join(_CHARSET_FIELDS).encode())
_TOO_MANY = f"A form or query may have {MAX_FORM_FIELDS:,} fields."


class File(NamedTuple):
    body: bytes
    content_type: str | None


class _Part(NamedTuple):
    name: bytes
    is_file: bool
    content: File


def named_charset(form: bytes) -> str | None:
    match = _CHARSET.search(form)
    return unquote(match[1].decode()) if match else None


def read_form(form: bytes, charset: str) -> list[tuple[str, str]]:
    text, charset = _decoded(form, charset), _usable(charset)
    try:
        return parse_qsl(
            text, keep_blank_values=True, encoding=charset, errors="surrogateescape", max_num_fields=MAX_FORM_FIELDS
        )
    except UnicodeError:
        raise _not_text(charset) from None
    except ValueError:
        raise InvalidRequest(_TOO_MANY) from None


def read_multipart(body: bytes, content_type: str) -> list[tuple[str, str | File]]:
    heads: list[bytearray] = []
    contents: list[bytearray] = []

    def begin() -> None:
        if len(heads) == MAX_FORM_FIELDS:
            raise InvalidRequest(_TOO_MANY)
        heads.append(bytearray())
        contents.append(bytearray())

    ended: list[bool] = []
    try:
        parser = MultipartParser(
            parse_options_header(content_type)[1].get(b"boundary", b""),
            {
                "on_part_begin": begin,
                "on_header_field": lambda data, start, end: heads[-1].extend(data[start:end].lower() + b":"),
                "on_header_value": lambda data, start, end: heads[-1].extend(data[start:end] + b"\n"),
                "on_part_data": lambda data, start, end: contents[-1].extend(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        )
        parser.write(body)
    except ValueError as error:
        raise InvalidRequest(f"The multipart form cannot be read: {error}") from None
    if not ended:
        raise InvalidRequest("The multipart form cannot be read: its closing boundary is missing.")

    parts = [_part(head, content) for head, content in zip(heads, contents, strict=True)]
    named = (part.content.body for part in parts if part.name.decode("latin-1") in _CHARSET_FIELDS)
    charset = next(named, b"").decode("latin-1") or charset_of(b"", content_type)

    def text_of(content: File) -> str:
        has_its_own = "charset=" in (content.content_type or "").lower()
        return _decoded(content.body, charset_of(*content) if has_its_own else charset)

    return [(_decoded(part.name, charset), part.content if part.is_file else text_of(part.content)) for part in parts]


def _part(head: bytearray, content: bytearray) -> _Part:
    lines = (line.partition(":") for line in head.decode("latin-1").split("\n"))
    headers = {name: value for name, _, value in lines}
    options = parse_options_header(headers.get("content-disposition"))[1]
    return _Part(options.get(b"name", b""), b"filename" in options, File(bytes(content), headers.get("content-type")))


def _decoded(data: bytes, charset: str) -> str:
    """Bytes that are not in the charset survive as surrogates, so a field can still be passed on whole."""
    try:
        return data.decode(_usable(charset), "surrogateescape").removeprefix("\ufeff")
    except UnicodeError:
        raise _not_text(charset) from None


def _usable(charset: str) -> str:
    """In one that Python does not know, only ASCII can be read. So a field named "charset" may mean something else."""
    try:
        b"ab".decode(charset, "surrogateescape")
    except (LookupError, ValueError):
        return "ascii"
    return charset


def _not_text(charset: str) -> InvalidRequest:
    return InvalidRequest(f'The form is not text in "{charset[:40]}". Name its charset in Content-Type.')
