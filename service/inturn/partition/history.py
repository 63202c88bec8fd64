"""Finding the one true history among a journal's entries.

Besides it, a journal can hold what deposed owners wrote, half a snapshot, and repeats. The history is
the chain of parents from the highest (epoch, sequence) back to a whole snapshot, or to the first commit.
"""

from dataclasses import dataclass, field

from inturn.wire.journal import Header, JournalError


@dataclass(slots=True)
class Entry:
    header: Header
    parts: dict[int, bytes] = field(default_factory=dict)
    count: int | None = None
    tags: list[int] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return self.count == len(self.parts) and all(part in self.parts for part in range(len(self.parts)))

    def take_payload(self) -> bytes:
        return b"".join([self.parts.pop(part) for part in range(len(self.parts))])


class History:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Entry] = {}

    def add(self, header: Header, payload: bytes, tag: int) -> None:
        entry = self._entries.setdefault((header.kind, header.id), Entry(header))
        entry.parts[header.part] = payload
        entry.tags.append(tag)
        if header.last:
            entry.count = header.part + 1

    def chain(self) -> list[Entry]:
        """Oldest first."""
        whole = {name: entry for name, entry in self._entries.items() if entry.is_whole}
        if not whole:
            if self._entries:
                raise JournalError("It holds only pieces of entries. Was it purged or limited by a policy?")
            return []
        chain: list[Entry] = []
        wanted: str | None = max(whole.values(), key=lambda entry: entry.header.position).header.id
        while wanted:
            entry = whole.get(("snapshot", wanted)) or whole.get(("commit", wanted))
            if entry is None or (chain and entry.header.position >= chain[-1].header.position):
                raise JournalError("An entry is missing from its history. Was it purged or limited by a policy?")
            chain.append(entry)
            wanted = entry.header.parent if entry.header.kind == "commit" else None
        return chain[::-1]

    def tags_outside(self, chain: list[Entry]) -> list[int]:
        kept = {id(entry) for entry in chain}
        return [tag for entry in self._entries.values() if id(entry) not in kept for tag in entry.tags]
