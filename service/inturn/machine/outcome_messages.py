"""A job's outcome as a message, and those for `<app>.outcomes` on their way into the outbox.

While a routing key seems to have no listener, its outcomes are journaled many to a *bundle*, which costs far less. The
partition makes messages of a bundle only if a queue turns out to be bound.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from inturn.machine.effects import Effects
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.envelope import TRACE_HEADER, Outgoing
from inturn.wire.internal import Finish
from inturn.wire.labels import LISTED_ARGS, for_orjson, read_labels
from inturn.wire.submission import Job

_BUNDLE_CHARS = 100_000
# About what an outcome takes besides its result and labels.
_OVERHEAD = 100

# Key, id, result, error, labels and trace. The routing key has the state and the job's name.
_Row = tuple[str, str, str | None, str | None, str, str | None]


class OutcomeMessages:
    def __init__(self, effects: Effects, worker: WorkerInfo) -> None:
        self._effects = effects
        self._worker = worker
        self._bundles: dict[str, list[_Row]] = {}
        self._chars = 0

    def add(self, key: str, job: Job, finish: Finish, labels: str, now: int) -> None:
        topic, row = f"{finish.state}.{job.name}", (key, job.id, finish.result, finish.error, labels, job.trace)
        if topic not in self._bundles and self._worker.should_publish(topic, now):
            self._effects.send(_message(topic, row))
            return
        self._bundles.setdefault(topic, []).append(row)
        self._chars += _OVERHEAD + len(finish.result or finish.error or "") + len(labels)
        if self._chars > _BUNDLE_CHARS:
            self.flush()

    def flush(self) -> None:
        bundles, self._bundles, self._chars = self._bundles, {}, 0
        for topic, rows in bundles.items():
            self._effects.send(Outgoing("outcome_bundle", topic, orjson.dumps(rows).decode("latin-1"), {}))


def unbundled(outgoing: Outgoing) -> Iterator[Outgoing]:
    """Each message is written only as it is read."""
    if outgoing.to == "outcome_bundle":
        return (_message(outgoing.key, row) for row in orjson.loads(outgoing.body))
    return iter([outgoing])


def outcome_of(key: str, job: Job, finish: Finish) -> dict[str, Any]:
    return _fields(key, job.id, job.name, finish.state, finish.result, finish.error)


def labelled(outcome: dict[str, Any], labels: str) -> bytes:
    return orjson.dumps(outcome | for_orjson(read_labels(labels, (), LISTED_ARGS)) if labels else outcome)


def trace_headers(trace: str | None) -> dict[str, str]:
    return {TRACE_HEADER: trace} if trace else {}


def fragment(json: str | None) -> orjson.Fragment | None:
    return None if json is None else orjson.Fragment(json)


def _message(topic: str, row: _Row) -> Outgoing:
    (state, _, name), (key, job_id, result, error, labels, trace) = topic.partition("."), row
    body = labelled(_fields(key, job_id, name, state, result, error), labels)
    return Outgoing.of("outcomes", topic, body, headers=trace_headers(trace))


def _fields(key: str, job_id: str, name: str, state: str, result: str | None, error: str | None) -> dict[str, Any]:
    return {"key": key, "id": job_id, "job": name, "state": state, "result": fragment(result), "error": error}
