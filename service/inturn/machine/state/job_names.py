"""The job names that some worker has known. One that is not among them was never deployed, or was long ago."""

from collections.abc import Iterator

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change


class JobNames(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.known: set[str] = set()

    @journaled("know_jobs")
    def add(self, names: list[str]) -> None:
        self.known.update(names)

    @journaled("forget_job")
    def forget(self, name: str) -> None:
        self.known.discard(name)

    def snapshot(self) -> Iterator[Change]:
        return iter([("know_jobs", sorted(self.known))] if self.known else [])
