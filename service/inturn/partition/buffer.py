"""Messages that the broker still holds, kept at hand: in memory up to a budget, and beyond it in a scratch file."""

from collections.abc import Callable

from inturn.wire.limits import MB
from inturn.wire.scratch import Scratch, Spilled


class Buffered:
    __slots__ = ("_buffer", "_content", "size")

    def __init__(self, buffer: "MessageBuffer", content: bytes | Spilled) -> None:
        self._buffer, self._content, self.size = buffer, content, len(content)
        if isinstance(content, bytes):
            buffer.in_memory += self.size

    def __del__(self) -> None:
        if isinstance(self._content, bytes):
            self._buffer.in_memory -= self.size

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        content, end = self._content, self.size if end is None else end
        return content[start:end] if isinstance(content, bytes) else content.read(start, end)


class MessageBuffer:
    def __init__(self, budget: int, alert: Callable[[str, str], None]) -> None:
        self.in_memory = 0
        self._budget = budget
        self._scratch = Scratch(
            lambda error: alert(
                "scratch_unwritable",
                f"Waiting messages cannot be written to a temporary file ({error}), so they stay in memory, and work "
                "may wait. Set TMPDIR to a writable folder on a disk with room.",
            )
        )

    @property
    def has_memory(self) -> bool:
        return self.in_memory < self._budget

    @property
    def is_exhausted(self) -> bool:
        """The file could not be written, and memory has taken all that it can in its place."""
        return self.in_memory > 4 * self._budget + 2 * MB

    def put(self, content: bytes) -> Buffered:
        spilled = None if self.has_memory or not content else self._scratch.write(content, len(content))
        return Buffered(self, spilled or content)
