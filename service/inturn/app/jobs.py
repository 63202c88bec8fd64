"""The part of `App` that holds jobs and steps."""

import inspect
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, overload

from inturn.app.context import as_step
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS, JobDefinition, StepDefinition
from inturn.app.job_calls import JobFunction, JobToSubmit, as_job, definition_of
from inturn.app.limits import check_argument, checked_limits
from inturn.app.retry import Retry
from inturn.wire.errors import InvalidRequest, unknown_job
from inturn.wire.fields import Priority, checked_priority
from inturn.wire.masking import leads_to_secret
from inturn.wire.permits import OWN_LIMIT, Limit
from inturn.wire.submission import INTERNAL
from inturn.wire.tags import checked_template, paths_in
from inturn.wire.times import Duration, Moment, Window, to_deadline, to_seconds, to_window
from inturn_topology import DEFAULT_PARTITIONS, MAX_PARTITIONS, Names

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

Lifespan = Callable[[Any], AbstractAsyncContextManager[Any]] | Callable[[], AbstractAsyncContextManager[Any]]

_NAME = re.compile(r"[\w.:-]{1,100}")


class StepDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[R]], /) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Callable[P, Coroutine[Any, Any, R]]: ...


class Jobs:
    def __init__(self, name: str, *, partitions: int = DEFAULT_PARTITIONS, lifespan: Lifespan | None = None) -> None:
        if type(partitions) is not int or not 1 <= partitions <= MAX_PARTITIONS:
            raise ValueError(f"partitions must be from 1 to {MAX_PARTITIONS}, not {partitions!r}.")
        self.name = name
        self.names = Names(name)
        self.partitions = partitions
        self.lifespan = lifespan
        self.jobs: dict[str, JobDefinition] = {}
        self.steps: list[StepDefinition] = []
        self.limits: dict[str, Limit] = {}
        self.source: str | None = None
        """What defines it, if that is not Python. A change to this counts as a deploy."""

    def limit(
        self, name: str, *, concurrency: int | None = None, rate: str | float | None = None, by: str | None = None
    ) -> Limit:
        """Declare a limit that jobs, steps and campaigns can share across all workers.

        One that is taken while another is held must be declared after that one.

        Args:
            concurrency: The most that hold it at once.
            rate: The most attempts, such as "500/s", in any stretch of that length.
            by: Count each value of this argument apart: "rack", a field such as "device.rack", or "key".
        """
        if checked_name(name, "limit") in self.limits:
            raise ValueError(f'App "{self.name}" already has a limit named "{name}".')
        if concurrency is None and rate is None:
            raise ValueError(f'The limit "{name}" needs a concurrency or a rate.')
        if by is not None and not (isinstance(by, str) and all(by.split("."))):
            raise ValueError(f'by names an argument, as in by="rack", not {by!r}.')
        self.limits[name] = Limit(name, *_checked_numbers(concurrency, rate), by, len(self.limits))
        return self.limits[name]

    @overload
    def job(self, function: Callable[P, R], /) -> JobFunction[P, R]: ...
    @overload
    def job(
        self,
        /,
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
        expires: Duration | Moment | None = None,
        concurrency: int | None = None,
        rate: str | float | None = None,
        limits: Iterable[Limit] = (),
        on_failure: Literal["continue", "pause"] = "continue",
        webhook: str | None = None,
        priority: Priority | None = None,
        tenant_by: str | None = None,
        on: str | None = None,
        isolated: bool = False,
    ) -> Callable[[Callable[P, R]], JobFunction[P, R]]: ...
    def job(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
        expires: Duration | Moment | None = None,
        concurrency: int | None = None,
        rate: str | float | None = None,
        limits: Iterable[Limit] = (),
        on_failure: Literal["continue", "pause"] = "continue",
        webhook: str | None = None,
        priority: Priority | None = None,
        tenant_by: str | None = None,
        on: str | None = None,
        isolated: bool = False,
    ) -> Any:
        """Make a function a job. Its arguments are checked against its annotations.

        Args:
            timeout: The most it may run, steps included and waits not.
            retry: For a job with no steps. One that has run a step is never retried as a whole.
            expires: A time, or a duration from its due time, after which it does not start.
            concurrency: The most jobs of this name between first start and outcome, across all workers.
            rate: The most attempts, such as "500/s", across all workers. Its steps' retries count too.
            limits: From `app.limit`. It takes them all before it starts, and holds them until its outcome.
            on_failure: With "pause", a failure holds the key's later jobs until an operator acts.
            webhook: The name of the app's webhook that gets each outcome.
            priority: "low", "normal" or "high", for jobs that are submitted with none.
            tenant_by: The argument that names the tenant, or "key", for jobs that are submitted with none.
            on: Run it only on workers with this tag, which may quote arguments: "site-{site}".
            isolated: Give each run a process of its own.
        """
        if on_failure not in ("continue", "pause"):
            raise ValueError(f'on_failure is "continue" or "pause", not {on_failure!r}.')
        if expires is not None:
            to_deadline(expires, 0)
        numbers, named = _checked_numbers(concurrency, rate), checked_limits(limits, self.limits)
        options: dict[str, Any] = {
            "timeout": None if timeout is None else checked_timeout(timeout),
            "retry": checked_retry(retry),
            "expires": expires,
            "on_failure": on_failure,
            "webhook": webhook,
            "priority": checked_priority(priority),
            "tenant_by": tenant_by,
            "on": None if on is None else checked_template(on),
            "isolated": bool(isolated),
        }

        def register(function: Callable[..., Any]) -> Any:
            job_name = checked_name(_name_of(function, name), "job")
            if job_name in self.jobs:
                raise ValueError(f'App "{self.name}" already has a job named "{job_name}". Give one a name=.')
            own = (Limit(f"{OWN_LIMIT}{job_name}", *numbers),) if any(numbers) else ()
            self.jobs[job_name] = JobDefinition(function, job_name, limits=own + named, **options)
            return as_job(self.name, self.jobs[job_name])

        return register if function is None else register(function)

    @overload
    def step(self, function: Callable[P, Awaitable[R]], /) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def step(self, function: Callable[P, R], /) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def step(
        self,
        /,
        *,
        name: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT_SECONDS,
        retry: Retry | None = None,
        at_most_once: bool = False,
        limits: Iterable[Limit] = (),
    ) -> StepDecorator: ...
    def step(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT_SECONDS,
        retry: Retry | None = None,
        at_most_once: bool = False,
        limits: Iterable[Limit] = (),
    ) -> Any:
        """Make a function a step: once it has finished in a job, it never runs again there.

        A job awaits it even if it is a plain `def`, which runs in a thread. Outside a job it is unchanged.

        Args:
            timeout: For each attempt.
            at_most_once: Never repeat it, not even if its worker vanishes; the job gets `Interrupted` then.
            limits: From `app.limit`. Each attempt takes them all.
        """
        if at_most_once and retry and retry.attempts != 1:
            raise ValueError("A step with at_most_once=True is never repeated, so it takes no retry=.")
        seconds, policy, named = checked_timeout(timeout), checked_retry(retry), checked_limits(limits, self.limits)

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            step_name = checked_name(_name_of(function, name), "step")
            definition = StepDefinition(function, step_name, seconds, policy, at_most_once, named)
            self.steps.append(definition)
            return as_step(definition, function)

        return register if function is None else register(function)

    def job_named(self, job: JobToSubmit[Any]) -> JobDefinition:
        """Look a job up by its name or its function."""
        if isinstance(job, str):
            if job not in self.jobs:
                raise InvalidRequest(unknown_job(job, self.name, self.jobs), "job")
            return self.jobs[job]
        for definition in self.jobs.values():
            if definition.function is job:
                return definition
        return self.job_named(definition_of(job, self.name).name)

    def check(self) -> None:
        """Raise for any mistake that shows only once the whole module is loaded. Workers call it at start."""
        for job in self.jobs.values():
            if job.tenant_by not in (None, "key", *job.arguments.names):
                raise ValueError(
                    f'Job "{job.name}" has no argument "{job.tenant_by}". Give tenant_by one that it has, or "key".'
                )
            for path in paths_in(job.on):
                check_argument(path, job.arguments.names, f'Job "{job.name}"', f'on="{job.on}"')
            for limit in job.limits:
                check_argument(limit.by, job.arguments.names, f'Job "{job.name}"', f'the limit "{limit.name}"')
            for by in (job.tenant_by, *paths_in(job.on), *(limit.by for limit in job.limits)):
                if by and by != "key" and leads_to_secret(by, job.arguments.secrets):
                    raise ValueError(
                        f'"{by}" of job "{job.name}" is a secret, and status would show it as a tenant, a tag or '
                        "a limit's value. Go by another argument, such as the account's name."
                    )
        for step in self.steps:
            _ = step.result
            for limit in () if step.parameters.more_by_name else step.limits:
                check_argument(limit.by, step.parameters.by_name, f'Step "{step.name}"', f'the limit "{limit.name}"')


def checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name) or len(name.encode()) > 100 or name.startswith(INTERNAL):
        raise ValueError(
            f'"{name}" cannot name a {what}. Use up to 100 letters, digits and "_.:-", not starting with "{INTERNAL}".'
        )
    return name


def checked_timeout(timeout: Duration) -> float:
    if not (seconds := to_seconds(timeout)):
        raise ValueError("A timeout must be longer than zero.")
    return seconds


def checked_count(count: int, what: str) -> int:
    if type(count) is not int or count < 1:
        raise ValueError(f"{what} must be a whole number of 1 or more, not {count!r}.")
    return count


def _checked_numbers(concurrency: int | None, rate: str | float | None) -> tuple[int | None, Window | None]:
    most = None if concurrency is None else min(checked_count(concurrency, "concurrency"), 2**59)
    return most, None if rate is None else to_window(rate)


def checked_retry(retry: object) -> Retry:
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(f"retry takes a Retry, such as Retry(attempts=5), not {retry!r}.")
    return retry or Retry()


def _name_of(function: object, given: str | None) -> str:
    if not callable(function):
        raise TypeError(f"The decorator goes on a function, and options go by name: name={function!r}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function!r} is a generator, whose body would never run.")
    return given or str(getattr(function, "__name__", ""))
