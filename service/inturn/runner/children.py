"""Child jobs. Their messages and the record of them are committed together, so each is submitted exactly once."""

from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson
from pydantic_core import from_json

from inturn.app.children import ChildJob
from inturn.app.context import unique_name
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Fail
from inturn.app.job_calls import JobCall, definition_of, result_reader
from inturn.app.parameters import Parameters
from inturn.app.submissions import write_each, write_user_submission
from inturn.runner.calls import Call
from inturn.runner.limited_calls import HELD_ABOVE, conflict_with, held_above, places_held, places_in
from inturn.runner.records import Record
from inturn.runner.signals import Receive
from inturn.wire import tracing
from inturn.wire.children import Child, Children
from inturn.wire.ended import ResultTimeout, result_of
from inturn.wire.envelope import JSON, Message, Outgoing, Properties, Target
from inturn.wire.errors import InturnError, InvalidRequest
from inturn.wire.limits import MAX_CHILD_WAITS, MAX_CHILDREN
from inturn.wire.permits import OWN_LIMIT, Limit, Needs, needs_of
from inturn.wire.status import Outcome
from inturn.wire.times import Duration, to_millis
from inturn_topology import Names

if TYPE_CHECKING:
    from inturn.runner.execution import Execution
    from inturn.runner.sequencer import Sequencer

# A long list goes in several commits of at most this much.
_JOBS_PER_COMMIT = 500
_BYTES_PER_COMMIT = 200_000

_parameters_of = lru_cache(maxsize=256)(Parameters.of)


class _Prepared(NamedTuple):
    message: Message
    id: str
    is_detached: bool
    given: Mapping[str, Any]


def submit(execution: "Execution", fields: Mapping[str, Any]) -> Coroutine[Any, Any, ChildJob]:
    sequencer = execution.sequencer_for("submit", is_step=True)
    prepared = _prepare(execution, fields)
    _count(sequencer, 1)
    return execution.built_in(Submit(sequencer, [prepared], is_single=True), None, **_compared(execution, fields))


def submit_many(execution: "Execution", jobs: Iterable[Mapping[str, Any]]) -> Coroutine[Any, Any, list[ChildJob]]:
    sequencer = execution.sequencer_for("submit_many", is_step=True)
    prepared: list[_Prepared] = []

    def prepare(fields: Mapping[str, Any]) -> tuple[Message, str]:
        prepared.append(_prepare(execution, fields))
        return prepared[-1].message, prepared[-1].id

    write_each(islice(jobs, MAX_CHILDREN + 1), prepare)
    _count(sequencer, len(prepared))

    def call(group: list[_Prepared]) -> Coroutine[Any, Any, list[ChildJob]]:
        compared = [_compared(execution, each.given) for each in group]
        return execution.built_in(Submit(sequencer, group, is_single=False), None, jobs=compared)

    first, *others = _split_into_commits(prepared)
    # The first call is made now, so that a list which is never awaited fails the job.
    return _in_turn(call(first), lambda: map(call, others)) if others else call(first)


async def _in_turn(
    first: Coroutine[Any, Any, list[ChildJob]], others: Callable[[], Iterator[Coroutine[Any, Any, list[ChildJob]]]]
) -> list[ChildJob]:
    children = await first
    for group in others():
        children += await group
    return children


def _split_into_commits(prepared: list[_Prepared]) -> list[list[_Prepared]]:
    groups: list[list[_Prepared]] = [[]]
    size = 0
    for each in prepared:
        if len(groups[-1]) >= _JOBS_PER_COMMIT or size >= _BYTES_PER_COMMIT:
            groups.append([])
            size = 0
        groups[-1].append(each)
        size += len(each.message.body)
    return groups


def _count(sequencer: "Sequencer", more: int) -> None:
    if sequencer.children + more > MAX_CHILDREN:
        raise Fail(f"A job may have {MAX_CHILDREN:,} children. Let each of a few children submit a share.")
    sequencer.children += more


def _prepare(execution: "Execution", given: Mapping[str, Any]) -> _Prepared:
    shared, is_detached, fields = execution.shared, False, given
    if isinstance(given, Mapping) and "detached" in given:
        is_detached, fields = bool(given["detached"]), {name: given[name] for name in given if name != "detached"}
    now = shared.clock()
    properties = Properties(JSON, timestamp=now // 1000, headers=tracing.headers())
    message, job_id = write_user_submission(Names(shared.app), fields, now, properties)
    # Another worker may know a job that this one does not.
    if isinstance(given["job"], str) and (definition := shared.jobs.get(given["job"])):
        definition.arguments.check(from_json(message.body).get("args") or {})
    return _Prepared(message, job_id, is_detached, given)


def _find_definition(execution: "Execution", job: Any) -> JobDefinition | None:
    return execution.shared.jobs.get(job) if isinstance(job, str) else definition_of(job, execution.shared.app)


def _needs_of(execution: "Execution", prepared: _Prepared) -> tuple[list[Limit], Needs]:
    definition = _find_definition(execution, prepared.given["job"])
    if definition and definition.limits:
        arguments = from_json(prepared.message.body).get("args") or {}
        # If they give its limits no value, the child fails with that error.
        with suppress(InvalidRequest):
            needs = needs_of(definition.limits, prepared.message.key, definition.defaults | arguments)
            return places_in(definition.limits, needs), needs
    return [], ()


def _compared(execution: "Execution", given: Mapping[str, Any]) -> dict[str, Any]:
    """What tells one child from another on a replay. Its times do not, as they may come from a clock."""
    definition = _find_definition(execution, job := given["job"])
    args = dict(job.args if isinstance(job, JobCall) else given.get("args") or {})
    volatile = _parameters_of(definition.function).volatile if definition and args else ()
    compared = {f"args.{name}": value for name, value in args.items() if name not in volatile and name.isidentifier()}
    return {"job": definition.name if definition else job, "key": str(given["key"]), "id": given.get("id"), **compared}


class Submit(Call):
    separator = "#"
    is_counted = False

    def __init__(self, sequencer: "Sequencer", prepared: list[_Prepared], *, is_single: bool) -> None:
        super().__init__(sequencer, "submit")
        self._prepared, self._is_single = prepared, is_single

    def recall(self) -> None:
        # A retry that resumes is a new job to its children, which have to tell it their outcomes again.
        record = self.record
        assert record is not None
        if record.kind == "children" and (children := Children.read(record.data)).name != self._unique_name(record):
            children = self._keep(record, children.jobs)
            requests = (orjson.dumps({"op": "result", "id": each.id}) for each in children.jobs)
            self.sequencer.save(
                [
                    Outgoing.of("jobs", children.jobs[place].key, body, headers=self._reply_header(children, place))
                    for place, body in enumerate(requests)
                ]
            )

    def _has_outcome(self, record: Record) -> bool:
        return True

    def _begin(self, record: Record) -> None:
        # A cancel never interrupts cleanup, nor the children that cleanup starts.
        jobs = [Child(each.message.key, each.id, not (each.is_detached or self.is_cleanup)) for each in self._prepared]
        children, control, sends = self._keep(record, jobs), Names(self.sequencer.execution.app).control, []
        for place, message in enumerate(each.message for each in self._prepared):
            headers = {**message.properties.headers, **self._reply_header(children, place)}
            to: Target = "control" if message.exchange == control else "jobs"
            sends.append(
                Outgoing.of(to, message.key, message.body, timestamp=message.properties.timestamp, headers=headers)
            )
        self._end(save=True, sends=sends)

    def _answer(self, record: Record) -> ChildJob | list[ChildJob]:
        execution, children = self.sequencer.execution, Children.read(record.data)
        if len(children.jobs) != len(self._prepared):
            raise Fail(f"The job had submitted {len(children.jobs)} children here, but now has {len(self._prepared)}.")
        handles: list[ChildJob] = [
            _Handle(execution, child, children.signal(place), prepared)
            for place, (child, prepared) in enumerate(zip(children.jobs, self._prepared, strict=True))
        ]
        self._prepared = []
        return handles[0] if self._is_single else handles

    def _keep(self, record: Record, jobs: list[Child]) -> Children:
        children = Children(self._unique_name(record), jobs)
        record.kind, record.at, record.data = "children", self.sequencer.clock(), children.write()
        self.sequencer.history.unsaved[record] = None
        return children

    def _unique_name(self, record: Record) -> str:
        execution = self.sequencer.execution
        return unique_name(execution, f"{record.id}@{execution.job.due}")[:12]

    def _reply_header(self, children: Children, place: int) -> dict[str, str]:
        return children.reply_header(place, self.sequencer.execution.key, self.sequencer.execution.job.id)


class _Handle(ChildJob):
    __slots__ = ("_execution", "_limits", "_needs", "child", "read_result", "signal")

    def __init__(self, execution: "Execution", child: Child, signal: str, prepared: _Prepared) -> None:
        self.key, self.id = child.key, child.id
        self._execution, self.child, self.signal = execution, child, signal
        self.read_result = result_reader(prepared.given["job"], execution.app)
        self._limits, self._needs = _needs_of(execution, prepared)

    def outcome(self, timeout: Duration | None = None) -> Coroutine[Any, Any, Outcome]:
        return self._wait(timeout, wants_result=False)

    def result(self, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
        return self._wait(timeout, wants_result=True)

    def cancel(self, *, force: bool = False) -> Coroutine[Any, Any, None]:
        call = CancelChild(self._execution.sequencer_for("cancel"), self.child.cancel(force=force))
        return self._execution.built_in(call, None, key=self.key, id=self.id)

    def _wait(self, timeout: Duration | None, *, wants_result: bool) -> Coroutine[Any, Any, Any]:
        execution = self._execution
        if self.key == execution.key:
            raise InvalidRequest(
                f'A job cannot wait for a child on its own key "{self.key}", since the child starts only when this job '
                "has ended. Give the child another key, or call its steps here.",
                "key",
            )
        held = held_above(execution)[0] | {limit.name: limit.order for limit in places_held(execution)}
        if conflict := conflict_with(held, self._limits, self._needs, "this job or a parent of it"):
            raise Fail(f'It cannot wait for its child "{self.key}", which needs {conflict}')
        millis = None if timeout is None else to_millis(timeout)
        call = ChildWait(sequencer := execution.sequencer_for("a child"), self, millis, wants_result)
        # Each wait is a record and no step, so a loop of them would otherwise grow the history without end.
        sequencer.child_waits += 1
        if sequencer.child_waits > MAX_CHILD_WAITS:
            raise Fail(f"A job may wait for its children {MAX_CHILD_WAITS:,} times. Wait with a longer timeout.")
        # Only the child finds out what its steps and holds need, and those are never a job's own limit.
        call.held = [(name, order) for name, order in held.items() if not name.startswith(OWN_LIMIT)]
        return execution.built_in(call, None, key=self.key, id=self.id)


class ChildWait(Receive):
    held: Collection[tuple[str, int]] = ()

    def __init__(self, sequencer: "Sequencer", handle: _Handle, millis: int | None, wants_result: bool) -> None:
        super().__init__(sequencer, "child", millis)
        self._handle, self._wants_result = handle, wants_result

    def _begin(self, record: Record) -> None:
        is_new = record.kind != "waiting"
        super()._begin(record)
        if self.held and is_new and record.kind == "waiting":
            signal = {"op": "signal", "id": self._handle.id, "name": HELD_ABOVE, "value": sorted(self.held)}
            self.sequencer.save([Outgoing.of("jobs", self._handle.key, orjson.dumps(signal))])

    def _signal(self) -> str:
        return self._handle.signal

    def _reason(self) -> str:
        return f'waiting for its child "{self._handle.id}" of key "{self._handle.key}"'

    def _read(self, value: str) -> Any:
        fields = from_json(value)
        if "refused" in fields:
            raise InturnError(fields["error"])
        outcome = Outcome.model_validate(fields)
        return result_of(outcome, self._handle.read_result) if self._wants_result else outcome

    def _timed_out(self, after: str) -> Exception:
        handle = self._handle
        return ResultTimeout(f'Job "{handle.id}" of key "{handle.key}" did not end within {after}. It goes on.')


class CancelChild(Call):
    def __init__(self, sequencer: "Sequencer", message: Outgoing) -> None:
        super().__init__(sequencer, "cancel")
        self._message = message

    def _has_outcome(self, record: Record) -> bool:
        return True

    def _begin(self, record: Record) -> None:
        record.kind, record.at, record.data = "done", self.sequencer.clock(), "null"
        self._end(save=True, sends=[self._message])
