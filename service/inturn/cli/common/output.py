"""Printing. Whatever passes through here stays text: no markup, and no terminal escapes."""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from io import TextIOWrapper
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from inturn.wire.times import format_duration
from inturn.wire.values.numbers import write_json

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, line separators, the overrides that reorder a line, and what UTF-8 cannot encode.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]*):\S*@")


def escape_what_cannot_be_shown() -> None:
    """A character that the locale lacks is written as JSON escapes it, which keeps JSON output valid too."""

    def escape(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        return json.dumps(error.object[error.start : error.end])[1:-1], error.end

    codecs.register_error("inturn_escape", escape)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="inturn_escape")


def plain(value: object, *, lines: bool = False) -> str:
    """Text with its control characters spelt out. With `lines`, line breaks are kept."""
    text = str(value)
    if lines:
        return "\n".join(map(plain, text.split("\n")))
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(plain(text, lines=True), flush=True)


def note(text: str) -> None:
    """A remark that is no part of the command's result."""
    print(plain(text, lines=True), file=sys.stderr, flush=True)


def print_error(text: str) -> None:
    note(f"Error: {without_passwords(text)}")


def without_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1:***@", text)


def as_json(value: object) -> str:
    """JSON on one line. The value may hold pydantic models, dataclasses and times."""
    return _escaped(json.dumps(to_jsonable_python(value), ensure_ascii=False))


def _escaped(json_text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json_text)


def print_submission(fields: dict[str, Any]) -> None:
    """Its numbers have the digits that would be sent."""
    print(_escaped(write_json(fields).decode()), flush=True)


def print_json(value: object) -> None:
    print(as_json(value), flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, indent: int = 0) -> None:
    """Aligned columns that are never wrapped or cut, so that a key or id can be copied whole. None is "-"."""
    from rich.cells import cell_len

    cells = [["-" if cell is None else plain(cell) for cell in row] for row in rows]
    if headings:
        cells.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        print(" " * indent + "  ".join(padded).rstrip())
    sys.stdout.flush()


def progress_console() -> "Console":
    """For rich's progress bars, which go to stderr. Pass users' text through `plain`, and into a `Text`."""
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def when(moment: datetime | None) -> str | None:
    """A time in the local zone, and how far it is from now."""
    if moment is None:
        return None
    seconds = round((moment - datetime.now(UTC)).total_seconds())
    span = format_duration(abs(seconds) * 1000)
    distance = f"in {span}" if seconds > 0 else f"{span} ago" if seconds else "now"
    return f"{moment.astimezone().isoformat(' ', 'seconds')} ({distance})"
