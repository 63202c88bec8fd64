"""Cuts a JSON list into its members without parsing it. Parsed whole, 8 MB of brackets would take hundreds."""

import re
from codecs import BOM_UTF8

from inturn.http.problems import HttpError
from inturn.wire.bodies import read_value
from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_BODY, MAX_DEPTH

MAX_LIST = 10_000


def _member_pattern() -> re.Pattern[bytes]:
    """It matches up to the next comma that is in no text and no brackets, and never backtracks."""
    text, nested = rb'"(?:[^"\\]++|\\.)*+"', rb"(?!)"
    for _ in range(MAX_DEPTH):
        nested = rb'[\[{](?:[^\[\]{}"]++|%b|%b)*+[\]}]' % (text, nested)
    return re.compile(rb'(?:[^\[\]{}",]++|%b|%b)*+' % (text, nested), re.DOTALL)


_MEMBER = _member_pattern()


def members_of(body: bytes) -> list[bytes]:
    """Each has yet to be checked as JSON."""
    members: list[bytes] = []
    body = body.removeprefix(BOM_UTF8).strip()
    start = 1
    while True:
        found = _MEMBER.match(body, start, start + MAX_BODY)
        end = found.end() if found else start
        if body[end : end + 1] != b"," and body[end : end + 2] != b"]":
            raise _fault(body[start : start + MAX_BODY + 1], len(members))
        members.append(body[start:end])
        if len(members) > MAX_LIST:
            raise HttpError(413, f"The list has more jobs than the limit of {MAX_LIST:,}. Send it in parts.")
        if end == len(body) - 1 and body.endswith(b"]"):
            return members if len(members) > 1 or members[0].strip() else []
        start = end + 1


def _fault(rest: bytes, position: int) -> InvalidRequest:
    why = "The body is not valid JSON."
    if len(rest) > MAX_BODY:
        why = f"It is larger than the limit of {MAX_BODY:,} bytes (1 MB), nested too deeply, or not valid JSON."
    else:
        try:
            read_value(b"[" + rest[: MAX_BODY - 1])
        except InvalidRequest as error:
            why = str(error)
    return InvalidRequest(f"Job {position} of the list: {why} Nothing was sent.", str(position))
