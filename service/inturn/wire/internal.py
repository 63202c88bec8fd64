"""Messages between workers: runners' reports, lease traffic and permits.

A later release must still read them, since they can sit in a queue through a deploy. Readers ignore
fields they do not know, so adding one with a default is safe. The tables at the end give each its name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, cast

import orjson
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, with_config

from inturn.wire.envelope import KIND_HEADER, Outgoing, Target, checked_key, checked_outgoing
from inturn.wire.permits import Asks, Explain, Grants, PermitChange, Recall
from inturn.wire.status import FinalState
from inturn.wire.stored import Layout, read_outgoing, write_outgoing

# Any publisher can send these messages, so a number must be one that the journal and the views can hold.
Count = Annotated[int, Field(ge=0, lt=2**60)]
Time = Annotated[int, Field(ge=0, lt=2**47)]

# What a job remembers of one step, sleep or wait: its kind, when it was made, its data, and perhaps its place
# in the order of calls, which only the runner reads.
Record = tuple[str, Time, Any] | tuple[str, Time, Any, Any]

# A new text and expiry for a value in the key's state. With no text it is deleted.
ValueWrite = tuple[str | None, Time | None]


def user_signal(name: str) -> str:
    """The series of the signals that clients send under this name."""
    return f"signal.{name}"


def numbered(series: str, number: int) -> str:
    return f"{series}.{number}"


def with_next_try(records: Mapping[str, Record], at: int) -> dict[str, Record]:
    """Those that are backing off, changed to try again at this time."""
    return {
        name: cast(Record, (kind, made, data | {"next": at}, *order))
        for name, (kind, made, data, *order) in records.items()
        if kind == "retrying" and isinstance(data, dict)
    }


@dataclass(slots=True)
class Finish:
    state: FinalState
    result: str | None = None
    """JSON."""
    error: str | None = None
    traceback: str | None = None
    failed_step: str | None = None
    """Only from workers of format 1, in place of `resume`: a retry may start from all records but this one."""
    invalid: bool = False
    """The job never ran, so its failure says nothing about the device."""
    resume: str | None = None
    """The JSON of the records from which a retry may resume."""


@dataclass(slots=True)
class Suspend:
    """The run is over but its job is not: start it again at `until`, or when one of `signals` is there."""

    state: Literal["waiting", "retrying", "queued"]
    reason: str
    until: Time | None = None
    signals: tuple[str, ...] = ()
    step: str | None = None
    attempt: Count | None = None
    error: str | None = None
    knew_of_cancel: bool = False
    fence: Count = 0
    """Not 0 if the worker keeps the job's coroutine in memory, under this fence."""
    diverged: bool = False
    """The replay did not match the records. The one signal names the mismatch, and accepts it."""
    needs: Count = 0
    """The bytes of step results that its next run is expected to hold."""
    signals_seen: Count | None = None
    """In place of a long list of signals: start it again once it has more than this many."""


@dataclass(slots=True)
class Report:
    """A run's progress. All of it takes effect together, once, in order of `seq`."""

    fence: Count
    seq: Count
    records: dict[str, Record] | None = None
    forget: list[str] | None = None
    """Records and signals to drop."""
    sends: list[Annotated[Outgoing, BeforeValidator(read_outgoing), AfterValidator(checked_outgoing)]] | None = None
    memo: str | None = None
    """JSON for the key to keep beyond this job; "null" drops it."""
    hold: Time = 0
    """Milliseconds for which an at-most-once step may go on even with no lease."""
    cleared: bool = False
    """A job suspected of killing workers has lasted its quarantine."""
    finish: Finish | None = None
    suspend: Suspend | None = None
    values: dict[str, ValueWrite] | None = None
    permits: list[PermitChange] | None = None
    op: Literal["report"] = "report"


class Activity(NamedTuple):
    """What a run is doing, for its status. It is not stored."""

    step: str | None = None
    progress: str | None = None
    reason: str | None = None
    """Why it has not begun, or runs apart."""


@dataclass(slots=True)
class Renew:
    worker: str
    runs: list[tuple[str, Count, str | None]]
    """Key, fence and current step."""
    progress: dict[str, str] | None = None
    """By key, for the runs that have told theirs."""
    op: Literal["renew"] = "renew"

    def add(self, key: str, fence: int, activity: Activity | None) -> None:
        self.runs.append((key, fence, activity.step if activity else None))
        if activity and activity.progress:
            self.progress = self.progress or {}
            self.progress[key] = activity.progress


@dataclass(slots=True)
class Wake:
    """A coroutine that is kept in memory under this fence can go on, so its job's wait is over."""

    fence: Count
    op: Literal["wake"] = "wake"


@dataclass(slots=True)
class Probe:
    """An owner's message to itself. Once it is back, so is every message that was queued before it."""

    seqno: Count
    inbox: Literal["jobs", "control"]
    op: Literal["probe"] = "probe"


@dataclass(slots=True)
class Acquire:
    """Only from workers of format 1, as is `Permit`."""

    job: str
    token: str
    key: Annotated[str, AfterValidator(checked_key)]
    concurrency: Count | None
    rate: Annotated[float, Field(gt=1e-9, allow_inf_nan=False)] | None
    op: Literal["acquire"] = "acquire"


@dataclass(slots=True)
class Permit:
    op: Literal["grant", "release"]
    job: str
    token: str


@dataclass(slots=True)
class Notice:
    """From an owner to a runner. It may be lost: renewals and suspensions bring the same news."""

    key: str
    fence: int
    cancelled: bool = False
    revoked: bool = False
    signals: dict[str, str] | None = None
    forced: bool = False
    """The cancel allows no cleanup."""
    permits: dict[str, str] | None = None
    """By slot, the signals of permits that were granted."""
    op: Literal["notice"] = "notice"


Internal = Report | Renew | Wake | Probe | Acquire | Permit | Asks | Grants | Recall | Explain
INTERNAL_HEADERS = {KIND_HEADER: "internal"}

FINISH = Layout(
    Finish,
    state="state",
    result="result",
    error="error",
    traceback="traceback",
    failed_step="failed_step",
    invalid="invalid",
    resume="resume",
)
SUSPEND = Layout(
    Suspend,
    state="state",
    reason="reason",
    until="until",
    signals="signals",
    step="step",
    attempt="attempt",
    error="error",
    knew_of_cancel="knew_of_cancel",
    fence="fence",
    diverged="diverged",
    needs="needs",
    signals_seen="signals_seen",
)
_PERMIT_CHANGE = Layout(
    PermitChange, action="action", slot="slot", signal="signal", needs="needs", lasting="lasting", millis="millis"
)
_LAYOUTS: dict[type, Layout[Any]] = {
    PermitChange: _PERMIT_CHANGE,
    Asks: Layout(
        Asks,
        slowed="slowed",
        held="held",
        recalled="recalled",
        asks="asks",
        passed="passed",
        spent="spent",
        released="released",
        unwanted="unwanted",
        op="op",
    ),
    Grants: Layout(Grants, holders="holders", wanted_by="wanted_by", op="op"),
    Recall: Layout(Recall, job="job", op="op"),
    Explain: Layout(
        Explain, view="view", reason="reason", needs="needs", queue="queue", correlation_id="correlation_id", op="op"
    ),
    Finish: FINISH,
    Suspend: SUSPEND,
    Report: Layout(
        Report,
        fence="fence",
        seq="seq",
        records="records",
        forget="forget",
        sends="sends",
        memo="memo",
        hold="hold",
        cleared="acquitted",
        finish="finish",
        suspend="suspend",
        values="values",
        permits="permits",
        op="op",
    ),
    Renew: Layout(Renew, worker="worker", runs="runs", progress="progress", op="op"),
    Wake: Layout(Wake, fence="fence", op="op"),
    Probe: Layout(Probe, seqno="serial", inbox="inbox", op="op"),
    Acquire: Layout(Acquire, job="job", token="token", key="key", concurrency="concurrency", rate="rate", op="op"),
    Permit: Layout(Permit, op="op", job="job", token="token"),
    Notice: Layout(
        Notice,
        key="key",
        fence="fence",
        cancelled="cancelled",
        revoked="revoked",
        signals="signals",
        forced="forced",
        permits="permits",
        op="op",
    ),
}
for _kind, _layout in _LAYOUTS.items():
    with_config(ConfigDict(alias_generator=_layout.name_of))(_kind)

_reader: TypeAdapter[Internal] = TypeAdapter(Annotated[Internal, Field(discriminator="op")])
read_internal = _reader.validate_json
read_notice = TypeAdapter(Notice).validate_python


def write_internal(message: Internal | Notice) -> bytes:
    fields = _LAYOUTS[type(message)].write(message)
    if type(message) is Report:
        fields["sends"] = [write_outgoing(each) for each in message.sends] if message.sends else None
        fields["finish"] = message.finish and FINISH.write(message.finish)
        fields["suspend"] = message.suspend and SUSPEND.write(message.suspend)
        fields["permits"] = message.permits and [_PERMIT_CHANGE.write(each) for each in message.permits]
    elif type(message) is Notice:
        # A worker of format 1 drops a notice that has a field it does not know.
        fields = {name: value for name, value in fields.items() if value or name not in ("forced", "permits")}
    return orjson.dumps(fields, default=tuple)


def outgoing(to: Target, key: str, message: Internal) -> Outgoing:
    return Outgoing.of(to, key, write_internal(message), headers=INTERNAL_HEADERS)
