"""A job's outcome as a message, and the *bundles* in which those for `<app>.outcomes` are journaled.

A row of a bundle costs far less than a message, which the partition makes of it only if a queue may be bound.
"""

from typing import Any

import orjson

from inturn.machine.effects import Effects
from inturn.wire.envelope import TRACE_HEADER, Outgoing
from inturn.wire.internal import Finish
from inturn.wire.labels import LISTED_ARGS, for_orjson, read_labels
from inturn.wire.submission import Job

_BUNDLE_CHARS = 100_000
# About what an outcome takes besides its result and labels.
_OVERHEAD = 100

OutcomeRow = tuple[str, str, str, str | None, str | None, str, str | None]
"""Routing key, key, id, result, error, labels and trace."""


class OutcomeBundles:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._rows: list[OutcomeRow] = []
        self._chars = 0

    def add(self, key: str, job: Job, finish: Finish, labels: str) -> None:
        self._rows.append((f"{finish.state}.{job.name}", key, job.id, finish.result, finish.error, labels, job.trace))
        self._chars += _OVERHEAD + len(finish.result or finish.error or "") + len(labels)
        if self._chars > _BUNDLE_CHARS:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            self._effects.send(write_bundle(self._rows))
            self._rows, self._chars = [], 0


def write_bundle(rows: list[OutcomeRow]) -> Outgoing:
    return Outgoing("outcome_bundle", "", orjson.dumps(rows).decode("latin-1"), {})


def read_bundle(bundle: Outgoing) -> list[OutcomeRow]:
    rows: list[OutcomeRow] = orjson.loads(bundle.body)
    return rows


def outcome_message(row: OutcomeRow) -> Outgoing:
    topic, key, job_id, result, error, labels, trace = row
    state, _, name = topic.partition(".")
    body = labelled(_fields(key, job_id, name, state, result, error), labels)
    return Outgoing.of("outcomes", topic, body, headers=trace_headers(trace))


def outcome_of(key: str, job: Job, finish: Finish) -> dict[str, Any]:
    return _fields(key, job.id, job.name, finish.state, finish.result, finish.error)


def labelled(outcome: dict[str, Any], labels: str) -> bytes:
    return orjson.dumps(outcome | for_orjson(read_labels(labels, (), LISTED_ARGS)) if labels else outcome)


def trace_headers(trace: str | None) -> dict[str, str]:
    return {TRACE_HEADER: trace} if trace else {}


def fragment(json: str | None) -> orjson.Fragment | None:
    return None if json is None else orjson.Fragment(json)


def _fields(key: str, job_id: str, name: str, state: str, result: str | None, error: str | None) -> dict[str, Any]:
    return {"key": key, "id": job_id, "job": name, "state": state, "result": fragment(result), "error": error}
