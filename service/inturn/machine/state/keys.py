"""What a key has besides jobs: a pause, a permit, a memo."""

from collections.abc import Iterator
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change


class Claim(NamedTuple):
    """A permit that a key's first job has asked for, or holds."""

    job_id: str
    name: str
    token: str
    counted: bool
    """The limiter counts it toward a concurrency, so it has to be given back."""
    granted: bool


class Keys(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.all_paused = False
        # The id of the job whose failure paused the key, or None if someone asked for it.
        self.paused: dict[str, str | None] = {}
        # Of the paused keys: the id of the job that was cancelled by force.
        self.forced: dict[str, str] = {}
        self.claims: dict[str, Claim] = {}
        self.memos: dict[str, str] = {}

    def is_held(self, key: str) -> bool:
        return self.all_paused or key in self.paused

    @journaled("pause_all")
    def pause_all(self, paused: bool) -> None:
        self.all_paused = paused

    @journaled("pause")
    def pause(self, key: str, failed_job: str | None) -> None:
        self.paused[key] = failed_job

    @journaled("pause_forced")
    def pause_after_force(self, key: str, job_id: str) -> None:
        self.paused[key], self.forced[key] = None, job_id

    @journaled("resume")
    def resume(self, key: str) -> None:
        del self.paused[key]
        self.forced.pop(key, None)

    @journaled("claim")
    def claim(self, key: str, job_id: str, name: str, token: str, counted: bool, granted: bool) -> None:
        self.claims[key] = Claim(job_id, name, token, counted, granted)

    @journaled("unclaim")
    def unclaim(self, key: str) -> None:
        del self.claims[key]

    @journaled("memo")
    def memorize(self, key: str, memo: str) -> None:
        if memo == "null":
            self.memos.pop(key, None)
        else:
            self.memos[key] = memo

    def snapshot(self) -> Iterator[Change]:
        changes: list[Change] = [("pause_all", self.all_paused)]
        changes += [("pause", *item) for item in self.paused.items()]
        changes += [("pause_forced", *item) for item in self.forced.items()]
        changes += [("claim", key, c.job_id, c.name, c.token, c.counted, c.granted) for key, c in self.claims.items()]
        changes += [("memo", *item) for item in self.memos.items()]
        return iter(changes)
