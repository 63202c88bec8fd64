"""Records for the archive, as lines of JSON that `history/records.py` reads. They commit with what they tell of."""

from hashlib import blake2b
from typing import Any

import orjson

from inturn.machine.archived_results import archived_results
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
from inturn.wire.schedules import CALENDAR, CHANGE_SCHEDULE
from inturn.wire.scratch import Text
from inturn.wire.submission import INTERNAL, Job, arguments_of

# Well below the size at which a message is sent in parts.
_MESSAGE_BYTES = 100_000
_STEP_ERROR_CHARS = 500
# What a call that is done has in place of a result: if it is no step, and if it returned None.
_NO_RESULT = ("null", "[null]")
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
        if job.name.startswith(INTERNAL):
            if job.name == CHANGE_SCHEDULE:
                self._schedule_changed(key, job, finish, now)
            return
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
        if finish.error or job.generation:
            record["error"], record["retries"] = finish.error, job.generation
        if active:
            record["started"], record["worker"] = active.started, active.worker
        returned = _add_steps(record, active) if active and active.records else ()
        if finish.result or returned:
            record["result"], results = archived_results(job, self._labels.secrets_of(job), finish.result, returned)
            if results:
                record["step_results"] = results
        self._add(orjson.dumps(record, option=_LINE))

    def asked(
        self,
        key: str,
        request: control.KeyRequest | control.PartitionRequest,
        by: str,
        changes: list[Change],
        paused_by: str | None,
        now: int,
    ) -> None:
        """Record an operator's request, unless all that came of it is an answer. Values may be secrets, and stay out.

        Of a request that every partition gets, the first keeps the record.

        Args:
            paused_by: The id of the job whose end held the key paused before the request.
        """
        if isinstance(request, control.Note):
            key = "" if key == control.NOTE_KEY else key
            self._acted(request.action, by, now, key, request.id, request.details, request.token)
        elif key.startswith(INTERNAL) or all(change[0] == "send" for change in changes):
            return
        match request:
            case control.Cancel() | control.Retry():
                details = request.model_dump(exclude={"op", "id", "started"}, exclude_defaults=True)
                self._acted(request.op, by, now, key, request.id, details)
            case control.Signal(id=str()):
                self._acted(request.op, by, now, key, request.id, {"name": request.name})
            case control.CancelWhere(dry_run=False) if request.expires or self._partition == 0:
                details = request.model_dump(include={"job", "tenant", "state"})
                details["args"] = [name[:100] for name in request.args or ()][:100]
                # The first partition may read it too late, so each that acts on it keeps a record, with one token.
                same = request.expires and blake2b(orjson.dumps([request.expires, request.key, by, details]))
                self._acted(request.op, by, now, request.key or "", None, details, same.hexdigest() if same else None)
            case control.PauseApp() if self._partition == 0:
                self._acted(request.op, by, now)
            case control.Pause(op="resume") if paused_by:
                self._acted(request.op, by, now, key, paused_by, {"skipped": True})
            case control.Pause():
                self._acted(request.op, by, now, key)

    def _schedule_changed(self, key: str, job: Job, finish: Finish, now: int) -> None:
        if finish.result and (key == CALENDAR or orjson.loads(finish.result).get("memo")):
            args = arguments_of(job)
            entry = args.get("entry") or {}
            details = {name: str(entry[name])[:255] for name in ("cron", "timezone", "job") if name in entry}
            details["schedule"] = str(args["name"])[:255]
            self._acted(f"{args['verb']}_schedule", job.submitter, now, details=details)

    def _acted(
        self,
        action: str,
        by: str | None,
        now: int,
        key: str = "",
        job_id: str | None = None,
        details: dict[str, Any] | None = None,
        token: str | None = None,
    ) -> None:
        # Any partition may record an action with no key, and two may be at the same seqno in the same millisecond.
        serial = self._seqnos.next() % 2**44 << 16 | self._partition
        record = {"kind": "action", "key": key[:255], "at": now, "serial": serial, "action": action}
        record |= {"by": by or None, "id": job_id, "token": token}
        record["details"] = {name: value for name, value in (details or {}).items() if value}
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


def _add_steps(record: dict[str, Any], active: Active) -> list[tuple[str, Text]]:
    """Returns the steps that have a result, each with that."""
    calls = [(name, call) for name, call in active.records.items() if "#" in name and call[0] != "open"]
    steps, returned = [], []
    for name, call in calls[-ARCHIVED_STEPS:]:
        kind, data, error = call[0], call[2], None
        if kind == "done":
            if data not in _NO_RESULT and isinstance(data, Text):
                returned.append((name, data))
        elif kind in ("failed", "retrying") and isinstance(data, dict):
            error = str(data.get("error"))[:_STEP_ERROR_CHARS]
        steps.append((name, kind, call[1], error))
    record["steps"], record["step_count"] = steps, len(calls)
    return returned
