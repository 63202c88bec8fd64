"""The journal's format. An entry is a line of JSON, then a slice of a payload.

A payload is lines of JSON, each a list of changes. A commit or snapshot that outgrows one message is
cut into parts, and counts only when all of them are there.

Every later format has to keep that first line, with `id`, `epoch`, `seq` and `format`. Any other message is junk.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import orjson

from inturn.wire.errors import InturnError
from inturn.wire.parts import PART_BYTES
from inturn.wire.scratch import Spilled
from inturn.wire.stored import Layout

FORMAT = 2
# The id of the poke by which `inturn repair` asks a worker to let go of a journal that it cannot use.
REPAIR = "repair"
_CHANGES_PER_LINE = 500

Change = Sequence[Any]


class JournalError(InturnError):
    """A journal cannot be used, and has been left as it was."""


class JournalUnreadable(JournalError):
    """Its history is damaged, has not all been delivered, or is in a newer format. That holds only its partition."""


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
_LASTING_FIELDS = {"id": str, "epoch": int, "seq": int, "format": int}
_FIELDS = _LASTING_FIELDS | {"partitions": int, "part": int, "last": bool}


def write_entry(header: Header, payload: bytes = b"") -> bytes:
    return orjson.dumps(_HEADER.write(header), option=orjson.OPT_APPEND_NEWLINE) + payload


def read_entry(body: bytes) -> tuple[Header, bytes] | None:
    """None for a message that is no journal entry. Of an entry in a newer format, only its place and format."""
    line, _, payload = body.partition(b"\n")
    try:
        fields = orjson.loads(line)
        if fields["kind"] in ("poke", "marker"):
            return Header(fields["kind"], str(fields["id"])), b""
        if _has(fields, _LASTING_FIELDS) and fields["format"] > FORMAT:
            return Header("commit", **{name: fields[name] for name in _LASTING_FIELDS}), b""
        header = _HEADER.read(fields)
    except (ValueError, TypeError, KeyError):
        return None
    sound = header.kind in ("commit", "snapshot") and isinstance(header.parent, str | None) and _has(fields, _FIELDS)
    return (header, payload) if sound else None


def _has(fields: dict[str, Any], types: dict[str, type]) -> bool:
    return all(type(fields.get(name)) is kind for name, kind in types.items())


def _as_json(value: Any) -> Any:
    return str(value) if isinstance(value, Spilled) else tuple(value)


def _unless_spilled(value: Any) -> Any:
    if isinstance(value, Spilled):
        raise TypeError
    return tuple(value)


def write_changes(changes: Sequence[Change]) -> bytes:
    return orjson.dumps(changes, default=_as_json, option=orjson.OPT_APPEND_NEWLINE)


def write_lines(changes: Iterable[Change]) -> Iterator[bytes]:
    """A payload, line by line. Where changes are large each has a line, so that few are ever in memory at once."""
    unwritten = iter(changes)
    while of_line := list(islice(unwritten, _CHANGES_PER_LINE)):
        try:
            line = orjson.dumps(of_line, default=_unless_spilled, option=orjson.OPT_APPEND_NEWLINE)
        except orjson.JSONEncodeError:
            line = b""
        if 0 < len(line) <= 4 * PART_BYTES:
            yield line
        else:
            del line
            yield from (write_changes([change]) for change in of_line)


def join_lines(parts: Iterable[bytes]) -> Iterator[bytes]:
    """The lines of a payload that comes in these parts."""
    pending: list[bytes] = []
    for part in parts:
        *ended, rest = part.split(b"\n")
        for piece in ended:
            line, pending = b"".join([*pending, piece]), []
            yield line
        pending.append(rest)
    if line := b"".join(pending):
        yield line


def read_changes(payload: bytes | Iterable[bytes]) -> Iterator[list[Change]]:
    """The payload may come whole, or in its parts."""
    return map(orjson.loads, join_lines([payload] if isinstance(payload, bytes) else payload))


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
