"""What a job remembers of its calls, and how that is stored.

A call's stored record is (kind, time, data, order) under its id. The id is the label of the call's task, its name and
its occurrence, such as "flash#2" or "9f3a1c07.1/flash#1". Status lists the calls whose ids have a "#".
`order` is [made, ended, arguments] and perhaps flags: two positions in the job's history, and digests.

    open       made, with no outcome yet
    retrying   a step that is backing off; data is a Retrying
    begun      an at-most-once step that may or may not have taken effect
    done       data is the JSON of the step's result
    failed     a step that is out of attempts; data is a Failure
    sleep      data is the time at which it ends
    expect     data is a JobWait
    waiting    a wait for a signal or a child; data is its deadline, if it has one
    received   data is a Received
    children   data is a Children
    read       data is what the key's state held, or "" for nothing
    held       a ctx.hold that was granted
    abandoned  the job's own code gave up on the call, as with wait_for
    cancelled  a stop was raised in the call
    value      data is what ctx.now(), ctx.uuid() or ctx.random() gave
    timer      one of asyncio's timers; data is the time at which it fires
    stop       a cancel or the job's timeout took effect here; data is a Stop

The records that are no calls have no order:

    code       data is the fingerprint of the code that made the history, and the format that its ids follow
    task       a task's label; data is a Label
    patch      data is what ctx.patched() said
    checkpoint data is the JSON that a step, or a job with no steps, last gave ctx.progress()
    spent      data is the seconds that count toward the job's timeout
    job        (kind "retrying") the attempts of a job that has no steps
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from inturn.wire.internal import Record as Stored

Kind = Literal[
    "open",
    "retrying",
    "begun",
    "done",
    "failed",
    "sleep",
    "expect",
    "waiting",
    "received",
    "children",
    "read",
    "held",
    "abandoned",
    "cancelled",
    "value",
    "timer",
    "stop",
]

CODE, SPENT, STOP = "code", "spent", "stop"
TASK, PATCH, CHECKPOINT = "task:", "patch:", "checkpoint:"


class Retrying(NamedTuple):
    attempts: int
    first_failure: int
    next_try: int
    error: str

    def write(self) -> dict[str, Any]:
        return {"attempts": self.attempts, "first": self.first_failure, "next": self.next_try, "error": self.error}

    @classmethod
    def read(cls, data: dict[str, Any]) -> Self:
        return cls(data["attempts"], data["first"], data["next"], data["error"])


class Failure(NamedTuple):
    error: str
    traceback: str | None
    attempts: int
    interrupted: bool = False
    classes: list[str] | None = None
    """The app's own kinds of `Fail` that the step's exception was."""
    attributes: dict[str, str] | None = None
    """That exception's attributes, each as a step's result is stored."""

    def write(self) -> dict[str, Any]:
        data = {"error": self.error, "traceback": self.traceback, "attempts": self.attempts}
        return data | {"interrupted": self.interrupted, "classes": self.classes, "attributes": self.attributes}

    @classmethod
    def read(cls, data: dict[str, Any]) -> Self:
        own = data.get("classes"), data.get("attributes")
        return cls(data["error"], data["traceback"], data["attempts"], data["interrupted"], *own)


class Stop(NamedTuple):
    reason: str
    """"cancel", "timeout", or the error that ended the job while its other tasks were still at work."""
    places: dict[str, str]
    """By label: where each task was that the stop interrupted in plain code."""

    def write(self) -> dict[str, Any]:
        return {"reason": self.reason, "places": self.places}

    @classmethod
    def read(cls, data: dict[str, Any]) -> Self:
        return cls(data["reason"], data["places"])


class Label(NamedTuple):
    """What a task was started with."""

    function: str
    arguments: str

    def write(self) -> dict[str, Any]:
        return {"function": self.function, "arguments": self.arguments}

    @classmethod
    def read(cls, data: dict[str, Any]) -> Self:
        return cls(data["function"], data["arguments"])


_TYPED: dict[str, type[Retrying | Failure | Stop]] = {"retrying": Retrying, "failed": Failure, "stop": Stop}


@dataclass(slots=True, eq=False)
class Record:
    id: str
    kind: Kind
    at: int
    data: Any
    arguments: str | None
    """Their digests. None agrees with any."""
    made: int
    ended: int | None = None
    removed: bool = False
    """A deploy took its call out, so it counts only if a rollback brings that back."""
    swallowed_cancel: bool = False
    """The job's own code cancelled the step, which ended in its own way all the same."""

    @property
    def label(self) -> str:
        return self.id[: self.id.rfind("/") + 1]

    @property
    def name(self) -> str:
        return self.id[self.id.rfind("/") + 1 :].partition("#")[0].partition("@")[0]

    def write(self) -> Stored:
        kind, data = self.kind, self.data
        order: tuple[Any, ...] = (self.made, self.ended, self.arguments)
        if self.removed or self.swallowed_cancel:
            order += (self.removed, self.swallowed_cancel)
        return kind, self.at, data.write() if kind in _TYPED else data, order

    @classmethod
    def read(cls, record_id: str, stored: Stored) -> Self:
        kind: Any
        kind, at, data, (made, ended, arguments, *flags) = stored  # type: ignore[misc]
        return cls(
            record_id, kind, at, _TYPED[kind].read(data) if kind in _TYPED else data, arguments, made, ended, *flags
        )


def parent_of(label: str) -> str:
    return label[: label.rfind("/", 0, -1) + 1]
