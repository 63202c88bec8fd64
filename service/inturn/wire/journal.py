"""The journal's format. An entry is a line of JSON, then a slice of a payload.

A payload is lines of JSON, each a list of changes. A commit or snapshot that outgrows one message is
cut into parts, and counts only when all of them are there.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import orjson

from inturn.wire.errors import InturnError
from inturn.wire.limits import MB
from inturn.wire.stored import Layout

FORMAT = 2
PART_BYTES = MB

Change = Sequence[Any]


class JournalError(InturnError):
    """A journal cannot be used, and has been left as it was."""


@dataclass(slots=True)
class Header:
    kind: Literal["poke", "marker", "commit", "snapshot"]
    id: str
    """A snapshot has the id, epoch and sequence of the last commit it includes."""
    partitions: int = 0
    epoch: int = 0
    seq: int = 0
    parent: str | None = None
    part: int = 0
    last: bool = True
    format: int = FORMAT

    @property
    def position(self) -> tuple[int, int]:
        return self.epoch, self.seq


_HEADER = Layout(
    Header,
    kind="kind",
    id="id",
    partitions="partitions",
    epoch="epoch",
    seq="seq",
    parent="parent",
    part="part",
    last="last",
    format="format",
)
_FIELD_TYPES = {
    "id": str,
    "partitions": int,
    "epoch": int,
    "seq": int,
    "part": int,
    "last": bool,
    "format": int,
}


def write_entry(header: Header, payload: bytes = b"") -> bytes:
    return orjson.dumps(_HEADER.write(header), option=orjson.OPT_APPEND_NEWLINE) + payload


def read_entry(body: bytes) -> tuple[Header, bytes] | None:
    """None for a message that is no journal entry, such as one published there by mistake."""
    line, _, payload = body.partition(b"\n")
    try:
        fields = orjson.loads(line)
        if fields["kind"] in ("poke", "marker"):
            return Header(fields["kind"], str(fields["id"])), b""
        if fields["format"] > FORMAT:
            raise JournalError(
                f"It is in format {fields['format']}, and this inturn reads up to {FORMAT}. Upgrade inturn."
            )
        header = _HEADER.read(fields)
    except (ValueError, TypeError, KeyError):
        return None
    sound = (
        header.kind in ("commit", "snapshot")
        and isinstance(header.parent, str | None)
        and all(type(fields[name]) is kind for name, kind in _FIELD_TYPES.items() if name in fields)
    )
    return (header, payload) if sound else None


def write_changes(changes: Sequence[Change]) -> bytes:
    return orjson.dumps(changes, default=tuple, option=orjson.OPT_APPEND_NEWLINE)


def read_changes(payload: bytes) -> Iterator[list[Change]]:
    return map(orjson.loads, payload.splitlines())


def cut(lines: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """The lines as parts of at most PART_BYTES, each with whether it is the last."""
    pending: list[bytes] = []
    size = 0
    for line in lines:
        pending.append(line)
        if (size := size + len(line)) > PART_BYTES:
            joined, rest = b"".join(pending), (size - 1) // PART_BYTES * PART_BYTES
            for start in range(0, rest, PART_BYTES):
                yield joined[start : start + PART_BYTES], False
            pending, size = [joined[rest:]], size - rest
    yield b"".join(pending), True
