"""What a key has besides jobs: a pause, a memo."""

from collections.abc import Iterator

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change


class Keys(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.all_paused = False
        # The id of the job whose failure paused the key, or None if someone asked for it.
        self.paused: dict[str, str | None] = {}
        # Of the paused keys: the id of the job that was cancelled by force.
        self.forced: dict[str, str] = {}
        # Of the keys that were paused already: the id of a job that has failed since, and would have paused it too.
        self.failed: dict[str, str] = {}
        # Of the keys that a job has paused: how it ended, as `Recent` has it, which may forget it long before.
        self.causes: dict[str, str] = {}
        self.memos: dict[str, str] = {}

    def is_held(self, key: str) -> bool:
        return self.all_paused or key in self.paused

    def cause_of(self, key: str) -> str | None:
        """The id of the job that a resume would pass over."""
        return self.forced.get(key) or self.failed.get(key) or self.paused.get(key)

    @journaled("pause_all")
    def pause_all(self, paused: bool) -> None:
        self.all_paused = paused

    @journaled("pause")
    def pause(self, key: str, failed_job: str | None, detail: str | None = None) -> None:
        self.paused[key] = failed_job
        self.failed.pop(key, None)
        if detail:
            self.causes[key] = detail
        elif not failed_job:
            self.causes.pop(key, None)

    @journaled("pause_forced")
    def pause_after_force(self, key: str, job_id: str, detail: str | None = None) -> None:
        self.paused[key], self.forced[key] = None, job_id
        if detail:
            self.causes[key] = detail

    @journaled("pause_failed")
    def fail_while_paused(self, key: str, job_id: str, detail: str | None = None) -> None:
        self.paused[key], self.failed[key] = None, job_id
        if detail:
            self.causes[key] = detail

    @journaled("resume")
    def resume(self, key: str) -> None:
        del self.paused[key]
        self.forced.pop(key, None)
        self.failed.pop(key, None)
        self.causes.pop(key, None)

    @journaled("memo")
    def memorize(self, key: str, memo: str) -> None:
        if memo == "null":
            self.memos.pop(key, None)
        else:
            self.memos[key] = memo

    def snapshot(self) -> Iterator[Change]:
        changes: list[Change] = [("pause_all", self.all_paused)]
        for name, jobs in (("pause", self.paused), ("pause_forced", self.forced), ("pause_failed", self.failed)):
            for key, job_id in jobs.items():
                cause = self.causes.get(key) if job_id else None
                changes.append((name, key, job_id, cause) if cause else (name, key, job_id))
        changes += [("memo", *item) for item in self.memos.items()]
        return iter(changes)
