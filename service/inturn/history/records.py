"""The lines of a message in `<app>.history`, read as rows. `machine/archive.py` writes them.

Each is a JSON object, whose stored names are those of the two classes here. Unknown names are ignored. A row keeps
its record in that same form, with what may be a secret masked, and `search.py` reads it.
"""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from inturn.history.schema import meta_digest, searchable
from inturn.wire.history import Name
from inturn.wire.internal import Count, Time
from inturn.wire.labels import LISTED_ARGS, WHOLE_ARGS, read_labels, write_labels
from inturn.wire.limits import LISTED_RESULT_CHARS, LISTED_STEPS
from inturn.wire.masking import hide_urls, hide_urls_within, json_or_mask, may_need_masking
from inturn.wire.status import FinalState
from inturn.wire.values.packing import MASK

# The values of a table's columns, in their order.
Row = tuple[Any, ...]
Record = dict[str, Any]

# A step that logs in often returns its token as plain text, which no annotation tells from any other.
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|token|(api|access|private)[ _-]?key|credential|cookie|session"
    r"|auth(?!or(?!i[sz]))|(log|sign)[_-]?in(?![a-z])"
)


class _Job(TypedDict):
    kind: Literal["job"]
    key: Name
    at: Time
    serial: Count
    id: Name
    job: Name
    state: FinalState
    due: int
    labels: str
    started: NotRequired[Time | None]
    worker: NotRequired[str | None]
    retries: NotRequired[Count]
    result: NotRequired[str | None]
    error: NotRequired[str | None]
    steps: NotRequired[list[tuple[str, str, Time, str | None]]]
    step_count: NotRequired[Count]
    step_results: NotRequired[dict[str, str | int]]
    """By step: the JSON of its result, or the length of one that was too long."""


class _Action(TypedDict):
    kind: Literal["action"]
    key: Name
    at: Time
    serial: Count
    action: Name
    by: Name | None
    id: str | None
    details: dict[str, Any]
    token: NotRequired[Name | None]
    """Records with the same token tell of one action."""


_read_line: Any = TypeAdapter(Annotated[_Job | _Action, Field(discriminator="kind")]).validator.validate_json


@dataclass(slots=True)
class Rows:
    app: str
    jobs: list[Row] = field(default_factory=list)
    meta: list[Row] = field(default_factory=list)
    actions: list[Row] = field(default_factory=list)
    unreadable: int = 0

    def add(self, body: bytes) -> None:
        for line in filter(None, body.split(b"\n")):
            try:
                record = _read_line(line)
                if record["kind"] == "job":
                    self._add_job(record, line.decode())
                else:
                    self._add_action(record)
            except (ValueError, TypeError, AttributeError):
                self.unreadable += 1

    def _add_action(self, record: Record) -> None:
        record["details"] = hide_urls_within(record["details"])
        key, action, by, token = (searchable(record.get(name)) for name in ("key", "action", "by", "token"))
        self.actions.append((self.app, key, record["at"], record["serial"], action, by, token, write_labels(record)))

    def _add_job(self, record: Record, line: str) -> None:
        key, at, serial, text = searchable(record["key"]), record["at"], record["serial"], record["labels"]
        whole = tenant = submitter = None
        # Most lines are stored as they are, which takes a third of the time.
        results = record.get("result"), record.get("step_results")
        if len(line) > LISTED_ARGS or may_need_masking(line) or any(map(_names_a_secret, results)):
            _mask(record)
            text, line, whole = record["labels"], write_labels(_listed(record)), write_labels(record)
            whole = None if whole == line else whole
        if '"meta"' in text or '"submitter"' in text or '"tenant"' in text:
            labels = read_labels(text, (), len(text))
            tenant, submitter = labels.get("tenant"), labels.get("submitter")
            tenant, submitter = searchable(tenant and tenant[:255]), searchable(submitter and submitter[:255])
            for name, value in labels.get("meta", {}).items():
                self.meta.append((meta_digest(self.app, name, value), at, serial, key, self.app))
        job_id, name = searchable(record["id"]), searchable(record["job"])
        self.jobs.append((self.app, key, at, serial, job_id, name, record["state"], tenant, submitter, line, whole))


def _mask(record: Record) -> None:
    record["labels"] = write_labels(read_labels(record["labels"], (), WHOLE_ARGS))
    if error := record.get("error"):
        record["error"] = hide_urls(error)
    if (result := record.get("result")) and (may_need_masking(result) or _names_a_secret(result)):
        record["result"] = write_labels(_masked_by_name(json_or_mask(result), is_secret=False))
    results = record.get("step_results", {})
    for step, result in results.items():
        if isinstance(result, str):
            results[step] = write_labels(_masked_by_name(json_or_mask(result), _names_a_secret(step)))


def _names_a_secret(value: object) -> bool:
    return bool(value and _SECRET_NAME.search(str(value).lower()))


def _masked_by_name(data: Any, is_secret: bool) -> Any:
    if isinstance(data, dict):
        return {name: _masked_by_name(each, is_secret or _names_a_secret(name)) for name, each in data.items()}
    if isinstance(data, list):
        return [_masked_by_name(each, is_secret) for each in data]
    if isinstance(data, str):
        return MASK if is_secret else hide_urls(data)
    return data


def _listed(record: Record) -> Record:
    """As much as a page shows."""
    listed = dict(record)
    if len(record["labels"]) > LISTED_ARGS:
        listed["labels"] = write_labels(read_labels(record["labels"], (), LISTED_ARGS))
    if len(result := record.get("result") or "") > LISTED_RESULT_CHARS:
        listed |= {"result": None, "omitted_result_chars": len(result)}
    if "steps" in record:
        listed["steps"] = record["steps"][-LISTED_STEPS:]
    if results := record.get("step_results"):
        listed["step_results"], room = {}, LISTED_RESULT_CHARS
        for step in (step for step, *_ in reversed(listed.get("steps", ())) if step in results):
            kept = results[step]
            if isinstance(kept, str):
                kept, room = (kept, room - len(kept)) if len(kept) <= room else (len(kept), room)
            listed["step_results"][step] = kept
        # In their first order, so that a record which lacks nothing is written just as the whole one is.
        listed["step_results"] = dict(reversed(listed["step_results"].items()))
    return listed
