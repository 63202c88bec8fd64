"""Large text that waits in a file, not in memory. The broker has the durable copy, so the file is never synced."""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from pydantic_core import CoreSchema, core_schema

# Below this, a value takes little more memory than the record that holds it.
SPILL_CHARS = 2_048
# Not /tmp, which is often in memory.
_DEFAULT_FOLDER = "/var/tmp"


class Spilled:
    """Stands in for a string: `str()` and `encode()` read it back. Its space is freed with its last reference."""

    __slots__ = ("_length", "_offset", "_scratch", "_size")

    def __init__(self, scratch: "Scratch", offset: int, size: int, length: int) -> None:
        self._scratch, self._offset, self._size, self._length = scratch, offset, size, length

    def encode(self) -> bytes:
        return self._scratch.read(self._offset, self._size)

    def read(self, start: int, end: int) -> bytes:
        """A slice of its bytes."""
        return self._scratch.read(self._offset + start, min(end, self._size) - start)

    def __str__(self) -> str:
        return self.encode().decode()

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | Spilled) and len(other) == self._length and str(other) == str(self)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        """No input is ever read as one."""
        return core_schema.is_instance_schema(cls)

    def __del__(self) -> None:
        self._scratch.free(self._offset, self._size)


Text = str | Spilled


def loaded(values: dict[str, Text]) -> dict[str, str]:
    return dict(zip(values, map(str, values.values()), strict=True)) if values else {}


class Scratch:
    """A file with no name, opened at the first need. What cannot be written stays in memory."""

    def __init__(self, on_failure: Callable[[OSError], None] = lambda _: None) -> None:
        self._on_failure = on_failure
        self._file: int | None = None
        self._end = self._bytes = 0
        # The offsets of the unused slots of each size.
        self._unused: dict[int, list[int]] = {}
        # The garbage collector may free a value in any thread, so the books are kept later.
        self._freed: deque[tuple[int, int]] = deque()

    @property
    def bytes_held(self) -> int:
        self._reclaim()
        return self._bytes

    def keep(self, text: Text) -> Text:
        if isinstance(text, Spilled) or len(text) < SPILL_CHARS:
            return text
        return self.write(text.encode(), len(text)) or text

    def write(self, data: bytes, length: int) -> Spilled | None:
        self._reclaim()
        slot = _slot_for(len(data))
        unused = self._unused.get(slot)
        offset = unused[-1] if unused else self._end
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(self._open(), data[written:], offset + written)
        except OSError as error:
            self._on_failure(error)
            return None
        if unused:
            unused.pop()
        else:
            self._end += slot
        self._bytes += len(data)
        return Spilled(self, offset, len(data), length)

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._open(), size, offset)
        if len(data) != size:
            raise OSError(f"The scratch file gave {len(data):,} bytes in place of {size:,}.")
        return data

    def free(self, offset: int, size: int) -> None:
        self._freed.append((offset, size))

    def _reclaim(self) -> None:
        while self._freed:
            offset, size = self._freed.popleft()
            self._unused.setdefault(_slot_for(size), []).append(offset)
            self._bytes -= size
        if self._end and not self._bytes:
            os.ftruncate(self._open(), 0)
            self._end, self._unused = 0, {}

    def _open(self) -> int:
        if self._file is None:
            is_default = "TMPDIR" not in os.environ and os.access(_DEFAULT_FOLDER, os.W_OK)
            folder = _DEFAULT_FOLDER if is_default else os.environ.get("TMPDIR")
            with tempfile.TemporaryFile(dir=folder, prefix="inturn-") as file:
                self._file = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._file)
        return self._file


def _slot_for(size: int) -> int:
    """Sizes are rounded up by a quarter at most, so that a freed slot fits later values."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step
