"""The lines of a message in `<app>.history`, read as rows. `machine/archive.py` writes them.

Each is a JSON object, whose stored names are those of the two classes here. Unknown names are ignored.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from inturn.history.schema import meta_digest, searchable
from inturn.wire.internal import Count, Time
from inturn.wire.labels import LISTED_ARGS, WHOLE_ARGS, read_labels, write_labels
from inturn.wire.limits import LISTED_RESULT_CHARS, LISTED_STEPS
from inturn.wire.status import FinalState

Row = dict[str, Any]
# Short enough for an index.
Name = Annotated[str, Field(max_length=255)]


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


class _Action(TypedDict):
    kind: Literal["action"]
    key: Name
    at: Time
    serial: Count
    action: Name
    by: Name | None
    id: str | None
    details: dict[str, Any]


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
                kind = record.pop("kind")
                row = {"app": self.app, "key": searchable(record["key"]), "at": record["at"]}
                row["serial"] = record.pop("serial")
                (self._add_job if kind == "job" else self._add_action)(row, record)
            except (ValueError, TypeError, AttributeError):
                self.unreadable += 1

    def _add_action(self, row: Row, record: Row) -> None:
        columns = {"action": searchable(record["action"]), "actor": searchable(record["by"])}
        self.actions.append(row | columns | {"summary": write_labels(record)})

    def _add_job(self, row: Row, record: Row) -> None:
        text, result, steps = record.pop("labels"), record.get("result") or "", record.get("steps", ())
        labels, whole = read_labels(text, (), LISTED_ARGS), None
        if len(text) > LISTED_ARGS or len(result) > LISTED_RESULT_CHARS or len(steps) > LISTED_STEPS:
            whole = write_labels(record | read_labels(text, (), WHOLE_ARGS))
            record["steps"] = steps[-LISTED_STEPS:]
            if len(result) > LISTED_RESULT_CHARS:
                record |= {"result": None, "omitted_result_chars": len(result)}
        tenant, submitter = labels.get("tenant"), labels.get("submitter")
        self.jobs.append(
            row
            | {
                "id": searchable(record["id"]),
                "job": searchable(record["job"]),
                "state": record["state"],
                "tenant": searchable(tenant and tenant[:255]),
                "submitter": searchable(submitter and submitter[:255]),
                "summary": write_labels(record | labels),
                "whole": whole,
            }
        )
        self.meta += [row | {"digest": meta_digest(self.app, *item)} for item in labels.get("meta", {}).items()]
