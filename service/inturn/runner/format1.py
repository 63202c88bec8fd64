"""The history of a job that began under stored format 1.

Its records have no digests and no order, only times. Its tasks are labelled by a hash of their first call, which is
part of its idempotency keys. So such a job keeps those labels to its end.
"""

import asyncio
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from inturn.app.context import WHOLE_JOB
from inturn.runner.records import CODE, SPENT, STOP, Failure, Kind, Record, Retrying, Stop
from inturn.wire.internal import Record as Stored

# After a stop, the calls that were left to make had occurrences of their own.
AFTER_STOP = "cleanup/"

_KINDS: dict[str, Kind] = {"now": "value", "outlasted": "cancelled"}
_ENDED = ("done", "failed", "expect", "abandoned", "cancelled")


def wrote(stored: dict[str, Stored]) -> bool:
    """The partition gives such a job an empty code record."""
    return CODE in stored and stored[CODE][2] is None


def convert(stored: dict[str, Stored]) -> list[Record]:
    """Each call is taken to have been made just before it ended."""
    records = [_record(name, each) for name, each in stored.items() if name not in (CODE, SPENT, WHOLE_JOB)]
    records = [record for record in records if not record.id.endswith(".answer")]
    latest = max((record.at for record in records), default=0)
    stop = stored[STOP][1] if STOP in stored else None
    events: list[tuple[float, int, bool, Record]] = []
    for place, record in enumerate(records):
        made: float = record.at
        ended: float | None = record.at if record.kind in _ENDED else None
        if record.kind == "sleep" and record.data <= latest:
            ended = record.data
        if stop is not None and record.kind == "stop":
            made = stop + 0.25
        elif stop is not None and record.kind == "cancelled":
            made, ended = min(made, stop), max(made, stop + 0.5)
        elif stop is not None and AFTER_STOP in record.id:
            made = max(made, stop + 0.75)
            ended = ended and max(ended, made)
        events.append((made, place, False, record))
        if ended is not None:
            events.append((ended, place, True, record))
    ordered: list[Record] = []
    position, known = 0, {record.id for record in records}
    for *_, is_ending, record in sorted(events, key=lambda event: event[:3]):
        for each in (record,) if is_ending else (*_unrecorded_before(record, known), record):
            position += 1
            if is_ending:
                each.ended = position
            else:
                each.made = position
                ordered.append(each)
    return ordered


def label_of(task: asyncio.Task[Any], name: str, arguments: object) -> str:
    """From the task's first call, and the text and integers that the task holds in its parameters."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    given = []
    if frame:
        code, values = frame.f_code, frame.f_locals
        given = [values.get(each) for each in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    parameters = [value for value in given if isinstance(value, str | int)]
    return blake2b(_as_json([name, arguments, parameters]), digest_size=4).hexdigest()


def _record(name: str, stored: Stored) -> Record:
    kind: Any = _KINDS.get(stored[0], stored[0])
    at, data = stored[1:3]
    match kind:
        case "retrying":
            data = Retrying.read(data)
        case "failed":
            data = Failure.read(data)
        case "stop":
            data = Stop(data, {"": ""})
        case "value":
            data = at
    return Record(name, kind, at, data, None, 0)


def _unrecorded_before(record: Record, known: set[str]) -> Iterator[Record]:
    """Earlier occurrences that had no outcome yet, and so no record."""
    name, _, occurrence = record.id.rpartition("#")
    number = int(occurrence) if name else 0
    while (number := number - 1) > 0 and f"{name}#{number}" not in known:
        known.add(f"{name}#{number}")
        yield Record(f"{name}#{number}", "open", record.at, None, None, 0)


def _as_json(arguments: object) -> bytes:
    try:
        return to_json(_plain(arguments), bytes_mode="hex", fallback=lambda value: type(value).__name__)
    except (PydanticSerializationError, ValueError, RecursionError):
        return b""


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return [[_plain(name), _plain(item)] for name, item in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(_as_json(item).decode() for item in value)
    return type(value).__name__ if hasattr(value, "__next__") else value
