"""Finding the one true history among a journal's entries.

Besides it, a journal can hold what deposed owners wrote, half a snapshot, and repeats. The history is
the chain of parents from the highest (epoch, sequence) back to a whole snapshot, or to the first commit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from inturn.wire.journal import FORMAT, Header, JournalUnreadable
from inturn.wire.limits import MB
from inturn.wire.scratch import Scratch, Spilled

# Past this, payloads wait in the scratch file until they are replayed.
_MEMORY_BYTES = MB


@dataclass(slots=True)
class Entry:
    header: Header
    parts: dict[int, bytes | Spilled] = field(default_factory=dict)
    count: int | None = None
    tags: list[int] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return self.count == len(self.parts) and all(part in self.parts for part in range(len(self.parts)))

    @property
    def size(self) -> int:
        return sum(map(len, self.parts.values()))

    @property
    def is_first(self) -> bool:
        """Whether a history can begin with it. A resize closes an unused journal with a commit of any epoch."""
        header = self.header
        is_first_commit = not (header.parent or header.seq or (header.epoch > 1 and header.partitions))
        return header.kind == "snapshot" or is_first_commit

    def take_part(self, number: int) -> bytes:
        part = self.parts.pop(number)
        return part.encode() if isinstance(part, Spilled) else part

    def take_parts(self) -> Iterator[bytes]:
        return map(self.take_part, sorted(self.parts))


class History:
    def __init__(self, scratch: Scratch | None = None) -> None:
        self.entries: dict[tuple[str, str], Entry] = {}
        """By kind and id."""
        self.newest_format = FORMAT
        self._scratch = scratch
        self._bytes = 0

    def add(self, header: Header, payload: bytes, tag: int) -> None:
        if header.format > FORMAT:
            self.newest_format = max(self.newest_format, header.format)
            return
        entry = self.entries.setdefault((header.kind, header.id), Entry(header))
        self._bytes += len(payload)
        spilled = (
            self._scratch and self._bytes > _MEMORY_BYTES and payload and self._scratch.write(payload, len(payload))
        )
        entry.parts[header.part] = spilled or payload
        entry.tags.append(tag)
        if header.last:
            entry.count = header.part + 1

    def chain(self) -> list[Entry]:
        """Oldest first."""
        if self.newest_format > FORMAT:
            raise JournalUnreadable(
                f"It has an entry in format {self.newest_format}, and this inturn reads up to {FORMAT}. "
                "Upgrade inturn, if a later release wrote that."
            )
        whole = {name: entry for name, entry in self.entries.items() if entry.is_whole}
        if not whole:
            if self.entries:
                raise JournalUnreadable("It holds only pieces of entries.")
            return []
        wanted = max(whole.values(), key=lambda entry: entry.header.position).header.id
        chain: list[Entry] = []
        while not (chain and chain[-1].is_first):
            entry = whole.get(("snapshot", wanted)) or whole.get(("commit", wanted))
            if entry is None or (chain and entry.header.position >= chain[-1].header.position):
                raise JournalUnreadable("An entry is missing from its history.")
            chain.append(entry)
            wanted = entry.header.parent or ""
        return chain[::-1]

    def tags_outside(self, chain: list[Entry]) -> list[int]:
        kept = {id(entry) for entry in chain}
        return [tag for entry in self.entries.values() if id(entry) not in kept for tag in entry.tags]
