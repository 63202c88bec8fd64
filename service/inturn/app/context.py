"""What a running job knows of itself, and what it can ask for."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import wraps
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol
from uuid import UUID

import orjson
import structlog
from pydantic import BaseModel
from structlog.typing import FilteringBoundLogger
from typing_extensions import TypeVar

from inturn.app.children import ChildJob, R_co
from inturn.app.collected import raise_if_collected
from inturn.app.errors import Fail
from inturn.app.key_state import KeyState, StateBacking, checked_name
from inturn.app.limits import Held, checked_holds
from inturn.wire.callbacks import Ticket
from inturn.wire.fields import Priority
from inturn.wire.permits import Limit
from inturn.wire.submission import Job
from inturn.wire.times import Duration, Moment, from_instant, to_instant, to_millis

if TYPE_CHECKING:
    from inturn.app.job_calls import JobToSubmit

Resources = TypeVar("Resources", covariant=True, default=Any)


class OfJob(Protocol):
    key: str
    job: Job

    @property
    def app(self) -> str: ...


class Backing(OfJob, StateBacking, Protocol):
    """The run behind a context."""

    attempt: int

    @property
    def fence(self) -> int: ...

    @property
    def resources(self) -> Any: ...

    def step(self, definition: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]: ...

    def sleep(self, millis: int) -> Coroutine[Any, Any, None]: ...

    def expect(self, source: str, serial: str | int | None, millis: int, many: bool) -> Coroutine[Any, Any, Ticket]: ...

    def await_signal(self, name: str, millis: int | None) -> Coroutine[Any, Any, Any]: ...

    def submit(self, fields: Mapping[str, Any]) -> Coroutine[Any, Any, ChildJob]: ...

    def submit_many(self, jobs: Iterable[Mapping[str, Any]]) -> Coroutine[Any, Any, list[ChildJob]]: ...

    def sleep_until(self, at: int) -> Coroutine[Any, Any, None]: ...

    def timeout(self, millis: int) -> AbstractAsyncContextManager[object]: ...

    def value(self, name: Literal["now", "uuid", "random"]) -> Any: ...

    def hold_limits(self, wanted: list[tuple[Limit, str]]) -> AbstractAsyncContextManager[None]: ...

    def patched(self, name: str) -> bool: ...

    def varies(self, text: str) -> str: ...

    def should_stop(self) -> bool: ...

    def read_checkpoint(self) -> Any: ...

    def tell_progress(self, text: str | None, checkpoint: Any) -> None: ...


# The name under which a job with no steps counts its attempts.
WHOLE_JOB = "job"

running_job: ContextVar["Context | None"] = ContextVar("inturn_job", default=None)
# The name and number of the try that is under way: of a step, or of a job that is one step.
running_step: ContextVar[tuple[str, int] | None] = ContextVar("inturn_step", default=None)


class Context(Generic[Resources]):
    """A job's view of itself. Read inside a step, `attempt` and `idempotency_key` are that step's."""

    __slots__ = ("_run", "id", "key")

    def __init__(self, run: Backing) -> None:
        self._run = run
        self.key = run.key
        self.id = run.job.id

    @property
    def job(self) -> str:
        return self._run.job.name

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        step = running_step.get()
        return step[1] if step else self._run.attempt

    @property
    def fence(self) -> int:
        """Greater for each run of this key. A device that refuses smaller ones is safe from a frozen worker."""
        return int(self._run.varies(str(self._run.fence)))

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt, and different for every key, job, step and occurrence."""
        step = running_step.get()
        return unique_name(self._run, step[0]) if step else self._run.varies(unique_name(self._run, WHOLE_JOB))

    @property
    def idempotency_keys(self) -> list[str]:
        """In a campaign with `batch`, the key of each item in the list. Elsewhere, just `idempotency_key`."""
        return [self.idempotency_key]

    @property
    def resources(self) -> Resources:
        """What the app's `lifespan` yielded. Annotate the parameter as `Context[ItsType]` to have it checked."""
        resources: Resources = self._run.resources
        return resources

    @property
    def log(self) -> FilteringBoundLogger:
        logger: FilteringBoundLogger = structlog.get_logger().bind(key=self.key, job=self.job, id=self.id)
        return logger

    @property
    def cancelled(self) -> bool:
        """Whether this code should stop: after a cancel or its timeout, or because its job moves to another worker.

        What a step returns after it has seen True is not recorded.
        """
        return self._run.should_stop()

    @property
    def checkpoint(self) -> Any:
        """What this step last gave `progress`, in this attempt or an earlier one. Otherwise None."""
        return self._run.read_checkpoint()

    def progress(self, text: str | None = None, *, checkpoint: Any = None) -> None:
        """Show `text` in the job's status, and save `checkpoint` for a later attempt. It does not wait for that."""
        self._run.tell_progress(text, checkpoint)

    def now(self) -> datetime:
        """The time in UTC. Between steps it is recorded, so the code sees the same time when it runs again."""
        return from_instant(self._run.value("now"))

    def uuid(self) -> UUID:
        """A version 4 UUID. Between steps it is the same on a replay, and no secret: it follows from the id."""
        return UUID(self._run.value("uuid"), version=4)

    def random(self) -> float:
        """From 0 up to 1. Between steps it is the same on a replay, and is no secret."""
        return (int(self._run.value("random"), 16) >> 75) / (1 << 53)

    def patched(self, name: str) -> bool:
        """False in a job that had passed this point before the code asked, and from then on. Otherwise True."""
        if not isinstance(name, str) or not 0 < len(name) <= 100:
            raise ValueError("A patch's name is text of 1 to 100 characters.")
        return self._run.patched(name)

    def timeout(self, duration: Duration) -> AbstractAsyncContextManager[object]:
        """As `asyncio.timeout`, with a deadline that is recorded. It counts waits and downtime too."""
        return self._run.timeout(_time_left(duration))

    def hold(self, *limits: Held) -> AbstractAsyncContextManager[None]:
        """Hold all these limits for a block. Give one that has a `by` as a pair with its value: `(rack, "r7")`.

        The wait for them is as durable as `sleep`, and holds none of them.
        """
        return self._run.hold_limits(checked_holds(limits, self.key))

    def sleep_until(self, moment: Moment) -> Coroutine[Any, Any, None]:
        """As `sleep`. It returns at once if that time has passed."""
        return self._run.sleep_until(to_instant(moment))

    def sleep(self, duration: Duration) -> Coroutine[Any, Any, None]:
        """Wait durably. The job keeps its key, but no worker slot."""
        return self._run.sleep(_time_left(duration))

    def expect(
        self, source: str, *, serial: str | int | None = None, timeout: Duration = "1h", many: bool = False
    ) -> Coroutine[Any, Any, Ticket]:
        """Open a mailbox for a callback. Awaiting the ticket is as durable as `sleep`.

        With `many`, loop over the ticket to get each different callback, until the timeout.
        """
        return self._run.expect(source, serial, to_millis(timeout), bool(many))

    def signal(self, name: str, *, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
        """Wait durably for the next signal of this name that is sent to this job. Raises SignalTimeout."""
        return self._run.await_signal(checked_name(name, "A signal"), None if timeout is None else _time_left(timeout))

    @property
    def state(self) -> KeyState:
        """The values that this key's jobs keep for one another."""
        return KeyState(self._run)

    def submit(
        self,
        job: "JobToSubmit[R_co]",
        *,
        key: str | int,
        args: Mapping[str, Any] | BaseModel | None = None,
        id: str | int | None = None,
        delay: Duration | None = None,
        at: Moment | None = None,
        expires: Duration | Moment | None = None,
        urgent: bool = False,
        replace: bool = False,
        debounce: Duration | None = None,
        priority: Priority | None = None,
        tenant: str | int | None = None,
        meta: Mapping[str, Any] | None = None,
        detached: bool = False,
    ) -> Coroutine[Any, Any, ChildJob[R_co]]:
        """Start a child, exactly once, with the options of `Client.submit`. A cancel reaches it unless `detached`."""
        options = {"args": args, "id": id, "delay": delay, "at": at, "expires": expires, "debounce": debounce}
        options |= {"priority": priority, "tenant": tenant, "meta": meta}
        flags = {"urgent": urgent, "replace": replace, "detached": detached}
        fields = {"job": job, "key": key} | {name: value for name, value in options.items() if value is not None}
        return self._run.submit(fields | {name: True for name in flags if flags[name]})

    def submit_many(self, jobs: Iterable[Mapping[str, Any]]) -> Coroutine[Any, Any, list[ChildJob]]:
        """Start children, each a mapping of `submit`'s arguments. All are checked before any is sent."""
        return self._run.submit_many(jobs)


def _time_left(duration: Duration) -> int:
    # What is left until a deadline is negative once that has passed, as it may have after downtime.
    is_past = (
        duration < timedelta()
        if isinstance(duration, timedelta)
        else isinstance(duration, int | float) and duration < 0
    )
    return 0 if is_past else to_millis(duration)


def current() -> Context:
    """The context of the job that this code runs in."""
    context = running_job.get()
    if context is None:
        raise RuntimeError("inturn.current() works only inside a job or one of its steps.")
    return context


def unique_name(run: OfJob, step: str) -> str:
    job = run.job
    parts = [run.app, run.key, job.id, job.generation, step, *([job.token] if job.token else ())]
    return blake2b(orjson.dumps(parts), digest_size=16).hexdigest()


def as_step(definition: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """What calls a step: through its job's run, or plainly if there is no job or this is already inside a step."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        raise_if_collected()
        context, step = running_job.get(), running_step.get()
        is_nested = step and step[0] != WHOLE_JOB
        if is_nested and definition.limits:
            raise Fail(
                f'Step "{definition.name}" has limits=, which cannot apply inside another step, a subscription or a '
                "campaign. Await it in the body of a job, or move its limits to the step or campaign that calls it."
            )
        if context is None or is_nested:
            return function(*args, **kwargs)
        return context._run.step(definition, args, kwargs)

    return call
