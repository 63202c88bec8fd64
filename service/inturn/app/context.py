"""What a running job knows of itself, and what it can ask for."""

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import wraps
from hashlib import blake2b
from typing import Any, Protocol

import orjson
import structlog
from structlog.typing import FilteringBoundLogger

from inturn.wire.callbacks import Ticket
from inturn.wire.submission import Job
from inturn.wire.times import Duration, from_instant, to_millis


class OfJob(Protocol):
    key: str
    job: Job

    @property
    def app(self) -> str: ...


class Backing(OfJob, Protocol):
    """The run behind a context."""

    fence: int
    attempt: int

    @property
    def resources(self) -> Any: ...

    def step(self, definition: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]: ...

    def sleep(self, millis: int) -> Coroutine[Any, Any, None]: ...

    def expect(self, source: str, serial: str | int | None, millis: int) -> Coroutine[Any, Any, Ticket]: ...

    def now(self) -> int: ...


# The name under which a job with no steps counts its attempts.
WHOLE_JOB = "job"

running_job: ContextVar["Context | None"] = ContextVar("inturn_job", default=None)
# The name and number of the try that is under way: of a step, or of a job that is one step.
running_step: ContextVar[tuple[str, int] | None] = ContextVar("inturn_step", default=None)


class Context:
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
        return self._run.fence

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt, and different for every key, job, step and occurrence."""
        step = running_step.get()
        return unique_name(self._run, step[0] if step else WHOLE_JOB)

    @property
    def resources(self) -> Any:
        """What the app's `lifespan` yielded."""
        return self._run.resources

    @property
    def log(self) -> FilteringBoundLogger:
        logger: FilteringBoundLogger = structlog.get_logger().bind(key=self.key, job=self.job, id=self.id)
        return logger

    def now(self) -> datetime:
        """The time in UTC. Between steps it is recorded, so the code sees the same time when it runs again."""
        return from_instant(self._run.now())

    def sleep(self, duration: Duration) -> Coroutine[Any, Any, None]:
        """Wait durably. The job keeps its key, but no worker slot."""
        # What is left until a deadline is negative once that has passed, as it may have after downtime.
        if (isinstance(duration, timedelta) and duration < timedelta()) or (
            isinstance(duration, int | float) and duration < 0
        ):
            duration = 0
        return self._run.sleep(to_millis(duration))

    def expect(
        self, source: str, *, serial: str | int | None = None, timeout: Duration = "1h"
    ) -> Coroutine[Any, Any, Ticket]:
        """Open a mailbox for a callback. Awaiting the ticket is as durable as `sleep`."""
        return self._run.expect(source, serial, to_millis(timeout))


def current() -> Context:
    """The context of the job that this code runs in."""
    context = running_job.get()
    if context is None:
        raise RuntimeError("inturn.current() works only inside a job or one of its steps.")
    return context


def unique_name(run: OfJob, step: str) -> str:
    return blake2b(orjson.dumps([run.app, run.key, run.job.id, run.job.generation, step]), digest_size=16).hexdigest()


def as_step(definition: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """What calls a step: through its job's run, or plainly if there is no job or this is already inside a step."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        context, step = running_job.get(), running_step.get()
        if context is None or (step and step[0] != WHOLE_JOB):
            return function(*args, **kwargs)
        return context._run.step(definition, args, kwargs)

    return call
