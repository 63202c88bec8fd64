"""Records for the archive, as lines of JSON that `history/records.py` reads. They commit with what they tell of."""

from typing import Any

import orjson

from inturn.machine.effects import Effects
from inturn.machine.labels import JobLabels
from inturn.machine.state import State
from inturn.machine.state.lanes import Active
from inturn.wire import control
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Finish
from inturn.wire.journal import Change
from inturn.wire.labels import WHOLE_ARGS
from inturn.wire.limits import ARCHIVED_STEPS
from inturn.wire.submission import INTERNAL, Job

# Well below the size at which a message is sent in parts.
_MESSAGE_BYTES = 100_000
_STEP_ERROR_CHARS = 500
_LINE = orjson.OPT_APPEND_NEWLINE


class ArchiveRecords:
    def __init__(self, state: State, effects: Effects, labels: JobLabels, partition: int) -> None:
        self._seqnos = state.seqnos
        self._effects = effects
        self._labels = labels
        self._partition = partition
        self._lines: list[bytes] = []
        self._bytes = 0

    def job_ended(self, key: str, job: Job, finish: Finish, now: int, active: Active | None, labels: str) -> None:
        """`labels` are those of a list."""
        record: dict[str, Any] = {
            "kind": "job",
            "key": key,
            "at": now,
            "serial": self._seqnos.next(),
            "id": job.id,
            "job": job.name,
            "state": finish.state,
            "due": job.due,
            "labels": self._labels.to_keep(key, job, WHOLE_ARGS) if '"omitted_args"' in labels else labels,
        }
        if finish.result or finish.error or job.generation:
            record |= {"result": finish.result, "error": finish.error, "retries": job.generation}
        if active:
            record["started"], record["worker"] = active.started, active.worker
            if active.records:
                steps = [
                    (name, kind, at, str(data.get("error"))[:_STEP_ERROR_CHARS] if _is_error(kind, data) else None)
                    for name, (kind, at, data, *_) in active.records.items()
                    if "#" in name and kind != "open"
                ]
                record["steps"], record["step_count"] = steps[-ARCHIVED_STEPS:], len(steps)
        self._add(orjson.dumps(record, option=_LINE))

    def asked(
        self, key: str, request: control.KeyRequest | control.PartitionRequest, by: str, changes: list[Change], now: int
    ) -> None:
        """Record an operator's request, unless all that came of it is an answer.

        Of a request that every partition gets, the first keeps the record. Values may be secrets, and stay out.
        """
        if all(change[0] == "send" for change in changes) and not isinstance(request, control.Note):
            return
        job_id: str | None
        job_id, action, details = None, str(request.op), dict[str, Any]()
        match request:
            case control.Note():
                job_id, action, details = request.id, request.action, request.details or {}
            case control.Cancel() | control.Retry():
                job_id, details = request.id, request.model_dump(exclude={"op", "id"}, exclude_defaults=True)
            case control.Signal(id=str()):
                job_id, details = request.id, {"name": request.name}
            case control.CancelWhere(dry_run=False) if self._partition == 0:
                key, details = request.key or "", request.model_dump(include={"job", "tenant", "state"})
                details["args"] = [name[:100] for name in request.args or ()][:100]
            case control.PauseApp() if self._partition == 0:
                key = ""
            case control.Pause():
                pass
            case _:
                return
        if isinstance(request, control.Note) or not key.startswith(INTERNAL):
            record = {"kind": "action", "key": "" if key == control.NOTE_KEY else key[:255], "at": now}
            record |= {"serial": self._seqnos.next(), "action": action, "by": by or None, "id": job_id}
            record["details"] = {name: value for name, value in details.items() if value}
            self._add(orjson.dumps(record, option=_LINE))
            self.flush()

    def flush(self) -> None:
        if self._lines:
            self._effects.send(Outgoing("history", "", b"".join(self._lines).decode("latin-1"), {}))
            self._lines, self._bytes = [], 0

    def _add(self, line: bytes) -> None:
        if self._bytes + len(line) > _MESSAGE_BYTES:
            self.flush()
        self._lines.append(line)
        self._bytes += len(line)


def _is_error(kind: str, data: Any) -> bool:
    return kind in ("failed", "retrying") and isinstance(data, dict)
