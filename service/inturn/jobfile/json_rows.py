"""The objects of a JSON Lines file or of one JSON array, read one at a time."""

import json
import math
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, TextIO

import orjson

from inturn.wire.limits import MAX_DEPTH
from inturn.wire.values.numbers import read_number

# What may stand between rows: space, comments, and the fence of text copied from Markdown.
FILLER = re.compile(r"(?:\s++|(?:#|//|```)[^\r\n]*+[\r\n])*+")


def json_rows(file: TextIO, max_row: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with the line it starts on or, in an array, with its place."""
    window = _Window(file, max_row)
    if not window.take("["):
        while window.peek():
            yield window.line, window.take_object(window.line)
        return
    for number in count(1):
        if window.take("]"):
            break
        yield number, window.take_object(number)
        if not window.take(",") and window.peek() != "]":
            raise ValueError(f'row {number}: "," or "]" must follow it. Check that the file is complete.')
    if window.peek():
        raise ValueError(f"line {window.line}: text follows the array. Use one array, or an object a line.")


class _Window:
    """A place in a file, with more than a whole row in memory ahead of it."""

    def __init__(self, file: TextIO, max_row: int) -> None:
        self.line = 1
        self._file = file
        self._max_row = max_row
        self._text = ""
        self._position = 0
        self._more = True

    def peek(self) -> str:
        """The next character that is not filler, or "" at the end of the file."""
        while True:
            if space := FILLER.match(self._text, self._position):
                self._advance(space.end())
            if not self._more or len(self._text) - self._position > self._max_row:
                return self._text[self._position : self._position + 1]
            chunk = self._file.read(self._max_row)
            # The line end at the end of the file closes a last comment.
            self._text, self._position, self._more = self._text[self._position :] + (chunk or "\n"), 0, bool(chunk)

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def take_object(self, number: int) -> dict[str, Any]:
        if self.peek() != "{":
            raise ValueError(f'row {number}: expected an object, such as {{"job": "upgrade", "key": "a"}}.')
        too_long = f"row {number}: it is over {self._max_row:,} characters. Pass large data by reference."
        try:
            value, end = _DECODER.raw_decode(self._text, self._position)
            orjson.dumps(value, default=float)  # what cannot be sent must fail while the file is being checked
        except json.JSONDecodeError as error:
            cut_off = error.pos - self._position > self._max_row or error.msg.startswith("Unterminated")
            if self._more and cut_off:
                raise ValueError(too_long) from None
            near = self._text[error.pos : error.pos + 20]
            cause = f"{error.msg.removesuffix(' at')} at {repr(near) if near else 'the end of the file'}"
            raise ValueError(f"row {number}: it is not valid JSON. {cause}. Correct the row.") from None
        except (RecursionError, orjson.JSONEncodeError):
            raise ValueError(
                f"row {number}: it has nesting over {MAX_DEPTH} deep, an integer over 64 bits or a broken \\u "
                "escape. Flatten it, or write the value as text."
            ) from None
        except ValueError as error:
            raise ValueError(f"row {number}: {error}") from None
        if end - self._position > self._max_row:
            raise ValueError(too_long)
        self._advance(end)
        return dict(value)

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._position, end)
        self._position = end


def _finite(text: str) -> float:
    if not math.isfinite(number := read_number(text)):
        raise ValueError(f"{text[:20]} is not a finite number. Write it as text, or use null.")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f'"{name[:40]}" is given twice. Keep one.')
        fields[name] = value
    return fields


# Unlike orjson, the standard decoder can stop after one value, so an array need not fit in memory.
_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats)
