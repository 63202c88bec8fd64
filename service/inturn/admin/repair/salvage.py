"""Rebuilds a partition's state from what is left of its history. No I/O.

A missing commit may have recorded a step or ended a job. So nothing that it could have touched is left to run by
itself: a job that had begun fails, which keeps it in the dead queue, and its key is paused. So is the key of a job
that may have begun, or that is lost.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, takewhile
from typing import Literal

import orjson
from pydantic import BaseModel, Field

from inturn.machine import State
from inturn.machine.state.changes import ident_of, split_ident
from inturn.machine.state.lanes import Active
from inturn.partition.history import Entry, History
from inturn.wire.internal import Finish, Report, outgoing
from inturn.wire.journal import Change, join_lines
from inturn.wire.scratch import Scratch

# For a gap whose length is not known. Two commits are enough to start a job and to end it.
_SEVERAL = 2
_IN_DOUBT = "Its partition's journal was damaged, so a step that it ran may be missing from its records."
_FAILURES = (ValueError, TypeError, LookupError, AttributeError)
_CHANGE_START = re.compile(r'\["[a-z_]+",')
# These name only a key, and are about the job that has begun there.
_OF_A_RUN = ("record", "suspend")


class Casualty(BaseModel):
    key: str
    id: str | None = Field(description="None if the journal no longer says which job it was.")
    job: str | None = None
    fate: Literal["lost", "failed", "may_have_run", "ended"] = Field(
        description="lost: submit it again. failed: it had begun, and is in the dead queue. "
        "may_have_run: it is still there. ended: its outcome is not known."
    )


class Salvage:
    def __init__(self, history: History, now: int, *, has_lost_its_end: bool) -> None:
        self.state = State(Scratch().keep)
        self.damage: list[str] = []
        self.casualties: list[Casualty] = []
        self.paused: set[str] = set()
        self._now = now
        # By ident: whether more than one commit about it can be missing.
        self._doubtful: dict[str, bool] = {}
        # By key: the id of a job that has begun and is not in the state.
        self._lost: dict[str, str | None] = {}

        entries = _best_chain(history)
        last_of_format_1 = next((entry for entry in reversed(entries) if entry.header.format == 1), None)
        for before, entry in zip([None, *entries], entries, strict=False):
            self._cross_gap(before, entry)
            self._replay(entry)
            if entry is last_of_format_1:
                with suppress(*_FAILURES):
                    self.state.upgrade()
        if has_lost_its_end:
            last = f"Everything after entry {entries[-1].header.position}" if entries else "The whole history"
            self.damage.append(f"{last} is missing.")
            self._doubt(_SEVERAL)
        self._settle()

    def _cross_gap(self, before: Entry | None, entry: Entry) -> None:
        header = entry.header
        if before is None:
            if not entry.is_first:
                self.damage.append(f"What came before entry {header.position} is missing.")
        elif header.parent != before.header.id:
            is_one = (before.header.epoch, before.header.seq + 2) == header.position
            what = "One entry is" if is_one else "Entries are"
            self.damage.append(f"{what} missing between {before.header.position} and {header.position}.")
            self._doubt(1 if is_one else _SEVERAL)

    def _replay(self, entry: Entry) -> None:
        header, is_whole = entry.header, entry.is_whole
        if not is_whole:
            self.damage.append(f"A part of {header.kind} {header.position} is missing.")
        was_sound, unusable = not self.damage, 0
        if header.kind == "commit" and not is_whole:
            self._doubt(1)
        for change in _changes_of(entry):
            unusable += change is None or not self._apply(change)
        # After other damage, changes to what is missing are expected to fail.
        if unusable and was_sound:
            self.damage.append(f"Some of {header.kind} {header.position} cannot be read.")
        if header.kind == "commit" and (not is_whole or (unusable and was_sound)):
            self._doubt(1)

    def _doubt(self, commits: int) -> None:
        """Note the jobs that so many missing commits could have started, recorded or ended."""
        lanes, keys, several = self.state.lanes, self.state.keys, commits > 1
        stirring = {key for key, active in lanes.active.items() if active.fence or (several and self._may_wake(active))}
        idents = [ident_of(key, lanes.active[key].job.id) for key in stirring]
        for key in lanes.keys_with_queues():
            if (key in stirring or key not in lanes.active) and (several or not keys.is_held(key)):
                queued = [ident_of(key, job_id) for job_id in lanes.queued_ids(key)]
                idents += queued if several else queued[:1]
        idents += (stub.ident for stub in self.state.delays.all_stubs() if stub.due <= self._now)
        for ident in idents:
            self._doubtful[ident] = several or self._doubtful.get(ident, False)

    def _may_wake(self, active: Active) -> bool:
        wait = active.wait
        return wait is None or bool(wait.signals) or active.cancelled or (wait.until or 0) <= self._now

    def _apply(self, change: Change) -> bool:
        try:
            match change:
                case ["start", str(key), str(job_id), *_]:
                    self._before_start(key, job_id)
                case ["drop", str(key), str(job_id)]:
                    self._before_drop(key, job_id)
                case ["sent", list(seqnos)]:
                    change = ["sent", [seqno for seqno in seqnos if seqno in self.state.outbox.messages]]
                case [name, str(key), *_] if name in _OF_A_RUN and key not in self.state.lanes.active:
                    self._lost.setdefault(key, None)
            self.state.apply([change])
        except _FAILURES:
            return False
        return True

    def _before_start(self, key: str, job_id: str) -> None:
        lanes, delays, ident = self.state.lanes, self.state.delays, ident_of(key, job_id)
        if lanes.begun(key, job_id):
            return
        # It had begun before if its run's changes found no job.
        is_resumed = key in self._lost and self._lost.pop(key) is None
        if active := lanes.active.get(key):
            is_resumed = True
            self._ended_unseen(key, active.job.id, active.job.name)
        if not lanes.holds(key, job_id) and (held := delays.held.get(ident)):
            delays.drop(ident)
            lanes.add(key, held)
        queue = next((each for each in (lanes.urgent.get(key), lanes.queues.get(key)) if each and job_id in each), None)
        if queue is None:
            if lanes.holds(key, job_id):
                self._doubtful[ident] = True
            else:
                self._lost[key] = job_id
            return
        # Only a job that is first in its queue starts.
        for ahead in list(takewhile(lambda each: each.id != job_id, queue.values())):
            self._ended_unseen(key, ahead.id, ahead.name)
        if is_resumed:
            self._doubtful[ident] = True
        elif not self._doubtful.get(ident):
            self._doubtful.pop(ident, None)

    def _before_drop(self, key: str, job_id: str) -> None:
        ident = ident_of(key, job_id)
        self._doubtful.pop(ident, None)
        if self._lost.get(key) == job_id:
            del self._lost[key]
        if not self.state.lanes.holds(key, job_id) and self.state.delays.stub(ident):
            self.state.delays.drop(ident)

    def _ended_unseen(self, key: str, job_id: str, name: str) -> None:
        self.state.lanes.drop(key, job_id)
        self._doubtful.pop(ident_of(key, job_id), None)
        self.casualties.append(Casualty(key=key, id=job_id, job=name, fate="ended"))

    def _settle(self) -> None:
        state, lanes, delays = self.state, self.state.lanes, self.state.delays
        state.seqnos.skip_ahead(self._now)
        for ident, job in list(delays.held.items()):
            if not delays.stub(ident):
                delays.add(ident, job.name, job.due, state.seqnos.next())
        for key in list(lanes.overflowed):
            for entry in list(lanes.overflow.entries.of(key)):
                lot = lanes.overflow.lots[entry.lot]
                if not (lot.summary or entry.place in lot.jobs):
                    lanes.overflow.remove(key, entry.job_id)
                    self.casualties.append(Casualty(key=key, id=entry.job_id, fate="lost"))
                    self._pause(key, None)
        for key, job_id in self._lost.items():
            head = lanes.head(key)
            if job_id or not (head and ident_of(key, head.id) in self._doubtful):
                self.casualties.append(Casualty(key=key, id=job_id, fate="lost"))
            self._pause(key, None)
        for ident in self._doubtful:
            key, job_id = split_ident(ident)
            if active := lanes.begun(key, job_id):
                self._fail(key, active)
            elif waiting := lanes.queued(key, job_id) or delays.stub(ident):
                self.casualties.append(Casualty(key=key, id=job_id, job=waiting.name, fate="may_have_run"))
                self._pause(key, None)
        for key, reservation in list(delays.reserved.items()):
            job_id = reservation.job_id
            if key in self.paused or not (lanes.queued(key, job_id) or ident_of(key, job_id) in delays.held):
                delays.unreserve(key)

    def _fail(self, key: str, active: Active) -> None:
        """The next owner reads this report before anything else, and does all that a failure calls for."""
        active.fence, active.seq = self.state.seqnos.next(), 0
        report = Report(active.fence, 1, finish=Finish("failed", error=_IN_DOUBT))
        self.state.resize_backlog.add(outgoing("control", key, report), None)
        self.casualties.append(Casualty(key=key, id=active.job.id, job=active.job.name, fate="failed"))
        self._pause(key, active.job.id)

    def _pause(self, key: str, failed_job: str | None) -> None:
        # With a second cause, a retry of the failed job must not release the key.
        self.state.keys.pause(key, None if key in self.state.keys.paused else failed_job)
        self.paused.add(key)


def _best_chain(history: History) -> list[Entry]:
    """As `History.chain`, but with entries that are not whole, and across gaps."""
    entries = sorted(history.entries.values(), key=lambda each: (each.header.position, each.is_whole, each.is_first))
    # What is not whole at the end was never committed. A snapshot may be all that is left, though.
    while entries and not entries[-1].is_whole and (len(entries) > 1 or entries[-1].header.kind == "commit"):
        entries.pop()
    best = {entry.header.id: entry for entry in entries}
    chain: list[Entry] = []
    while entries and not (chain and chain[-1].is_first):
        entry = entries.pop()
        if chain and entry.header.position >= chain[-1].header.position:
            continue
        parent = best.get(chain[-1].header.parent or "") if chain else None
        chain.append(parent if parent and parent.header.position <= entry.header.position else entry)
    return chain[::-1]


def _changes_of(entry: Entry) -> Iterator[Change | None]:
    """None stands for what cannot be read."""
    for _, run in groupby(enumerate(sorted(entry.parts)), lambda pair: pair[1] - pair[0]):
        for line in join_lines(entry.take_part(number) for _, number in run):
            try:
                changes = orjson.loads(line)
            except orjson.JSONDecodeError:
                changes = None
            if isinstance(changes, list):
                yield from changes
            else:
                yield None
                yield from _whole_changes_in(line.decode(errors="replace"))


def _whole_changes_in(broken_line: str) -> Iterator[Change]:
    """Users' values are strings in which every quote is escaped, so none of them can pass for a change."""
    at, decoder = 0, json.JSONDecoder()
    while found := _CHANGE_START.search(broken_line, at):
        try:
            change, at = decoder.raw_decode(broken_line, found.start())
        except ValueError:
            at = found.end()
        else:
            yield change
