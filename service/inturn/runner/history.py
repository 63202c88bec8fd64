"""A job's history: its calls, each with the position at which it was made and the one at which it ended."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import orjson

from inturn.runner import format1
from inturn.runner.records import CODE, PATCH, STOP, TASK, Kind, Label, Record
from inturn.runner.run import Run
from inturn.wire.internal import Record as Stored
from inturn.wire.journal import FORMAT

_RESULTS = ("done", "failed", "retrying", "begun", "expect", "children")


class History:
    __slots__ = (
        "_facts",
        "_saved_code",
        "calls",
        "code",
        "decisions",
        "follows_format_1",
        "labels",
        "patches",
        "position",
        "records",
        "result_bytes",
        "uncounted",
        "unsaved",
    )

    def __init__(self, stored: dict[str, Stored], fingerprint: str) -> None:
        self.records: dict[str, Record] = {}
        self.unsaved: dict[Record, None] = {}
        self.decisions = 0
        """Counts what a replay might decide otherwise, and so must be durable before the next step begins."""
        self.position = self.calls = self.result_bytes = 0
        self.uncounted = 0
        """The calls that submit children, which have a limit of their own."""
        self.code: str | None = fingerprint
        """The fingerprint of the code that made it. None if several versions have, or format 1."""
        self.follows_format_1 = False
        self.labels: dict[str, Label] | None = None
        self.patches: dict[str, bool] | None = None
        self._facts: dict[str, Stored] | None = None
        self._saved_code: str | None = ""
        if stored:
            self._load(stored)

    @property
    def has_steps(self) -> bool:
        return any(record.kind in _RESULTS for record in self.records.values())

    def add(self, record_id: str, kind: Kind, at: int, data: Any, arguments: str | None) -> Record:
        self.position += 1
        record = self.records[record_id] = Record(record_id, kind, at, data, arguments, self.position)
        self.unsaved[record] = None
        return record

    def end(self, record: Record) -> None:
        self.position += 1
        record.ended = self.position
        self.unsaved[record] = None

    def add_label(self, label: str, started_with: Label) -> None:
        if self.labels is None:
            self.labels = {}
        self.labels[label] = started_with
        self._add_fact(f"{TASK}{label}", ("task", 0, started_with.write()))

    def add_patch(self, name: str, applies: bool) -> None:
        self.patches = (self.patches or {}) | {name: applies}
        self._add_fact(f"{PATCH}{name}", ("patch", 0, applies))
        self.decisions += 1

    def note(self, run: Run) -> None:
        """Put all that is unsaved into the run's next report."""
        for record in self.unsaved:
            run.note(record.id, record.write())
        self.unsaved.clear()
        if self._facts:
            for name, fact in self._facts.items():
                run.note(name, fact)
            self._facts = None
        if self._saved_code != self.code:
            self._saved_code = self.code
            run.note(CODE, self._code_record())

    def write(self, records: Iterable[Record] | None = None) -> dict[str, Stored]:
        """All of it, as a new run would be given it."""
        stored = {record.id: record.write() for record in (self.records.values() if records is None else records)}
        stored |= {f"{TASK}{label}": ("task", 0, each.write()) for label, each in (self.labels or {}).items()}
        stored |= {f"{PATCH}{name}": ("patch", 0, applies) for name, applies in (self.patches or {}).items()}
        return stored | {CODE: self._code_record()}

    def write_for_resume(self) -> str | None:
        """The history as it was just before its one failed step ended. None if a step has run since."""
        failed = [record for record in self.records.values() if record.kind == "failed" and not record.removed]
        if len(failed) != 1 or (cut := failed[0].ended) is None or STOP in self.records:
            return None
        kept = []
        for record in self.records.values():
            is_later = record is not failed[0] and (record.ended is None or record.ended > cut)
            if is_later and record.kind in ("done", "begun"):
                return None
            if record.made > cut or (is_later and record.kind == "timer"):
                if record.kind in _RESULTS:
                    return None
            elif record is failed[0] or (
                is_later and record.kind not in ("value", "sleep", "expect", "children", "received", "read")
            ):
                # Without digests, as the fix may be to pass the step something else.
                kept.append(Record(record.id, "open", record.at, None, None, record.made))
            else:
                ended = None if is_later else record.ended
                kept.append(replace(record, ended=ended))
        return orjson.dumps(self.write(kept), default=tuple).decode()

    def _add_fact(self, name: str, fact: Stored) -> None:
        if self._facts is None:
            self._facts = {}
        self._facts[name] = fact

    def _code_record(self) -> Stored:
        return "code", 0, (self.code, 1 if self.follows_format_1 else FORMAT)

    def _load(self, stored: dict[str, Stored]) -> None:
        if format1.wrote(stored):
            self.code, self.follows_format_1 = None, True
            self.records = {record.id: record for record in format1.convert(stored)}
            self.unsaved = dict.fromkeys(self.records.values())
        elif CODE in stored:
            self.code, format_number = stored[CODE][2]
            self._saved_code, self.follows_format_1 = self.code, format_number == 1
            self.records = {name: Record.read(name, each) for name, each in stored.items() if len(each) > 3}
            self.labels = {n.removeprefix(TASK): Label.read(e[2]) for n, e in stored.items() if e[0] == "task"}
            self.patches = {n.removeprefix(PATCH): e[2] for n, e in stored.items() if e[0] == "patch"}
        records = self.records.values()
        self.position = max((max(record.made, record.ended or record.made) for record in records), default=0)
        self.calls = sum("#" in record.id for record in records)
        self.uncounted = sum(record.kind == "children" for record in records)
        self.result_bytes = sum(len(record.data) for record in records if record.kind in ("done", "read"))
