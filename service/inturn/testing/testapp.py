from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from pydantic import BaseModel

from inturn.app.app import App
from inturn.app.job_calls import JobCall, JobToSubmit, R_co
from inturn.client import Client
from inturn.client.campaigns import CampaignHandle
from inturn.client.dead_letters import (
    DeadFilter,
    DeadLetter,
    DeadLetterPage,
    read_letter,
    why_not_retryable,
    write_retry,
)
from inturn.client.errors import JobNotFound, Refused
from inturn.client.failures import CampaignFailures
from inturn.client.schedules import ScheduleNotFound
from inturn.hooks import Reply
from inturn.testing import events
from inturn.testing.handle import LONGEST_WAIT, TestJob
from inturn.testing.harness import Harness
from inturn.testing.recorder import PlannedCrash, StepRun
from inturn.wire.envelope import Delivery
from inturn.wire.errors import did_you_mean
from inturn.wire.fields import Priority
from inturn.wire.recurring import CampaignStatus
from inturn.wire.status import CancelReport, KeyStatus, LimitPage, TenantReport
from inturn.wire.tags import EVERY_TAG
from inturn.wire.times import Duration, Moment, from_instant, to_instant, to_seconds, wall_clock
from inturn.worker import Settings

P = ParamSpec("P")
R = TypeVar("R")


def _waiting(method: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[Concatenate[Any, P], R]:
    @wraps(method)
    def call(self: "TestApp", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.wait(method(self.client, *args, **kwargs))

    return call


class TestApp:
    """Runs an app on the production worker, with a virtual clock and a broker in memory.

    Every method blocks, in async tests too, and returns once all that is due has happened. The clock
    moves only in those that say so. Use it in a `with` block, which also enters the app's lifespan.

    Args:
        now: The time at which the clock starts. By default the real one.
        concurrency: The most runs at once.
        max_waiting: The most waiting jobs that stay in memory. With 0, a job is replayed after every wait.
        check_replay: Replay each job with steps once when it ends, and raise `Diverged` if it goes another way.
        tags: Its worker's. By default it has every tag.
    """

    __test__ = False

    def __init__(
        self,
        app: App,
        *,
        now: Moment | None = None,
        concurrency: int = Settings().concurrency,
        max_waiting: int = Settings().max_waiting,
        check_replay: bool = True,
        tags: Sequence[str] = (EVERY_TAG,),
    ) -> None:
        app.check()
        self.app = app
        epoch = wall_clock() // 1000 * 1000 if now is None else to_instant(now)
        self._harness = Harness(app, epoch, Settings(concurrency, max_waiting=max_waiting, tags=tags), check_replay)

    def __enter__(self) -> Self:
        self._harness.open()
        try:
            self._harness.run(0)
        except BaseException:
            self._harness.close()
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        missed = [crash.step for crash in self._harness.recorder.crashes]
        found = list(self._harness.replays.found)
        self._harness.close()
        if found and error_type is None:
            raise found[0]
        if missed and error_type is None:
            raise AssertionError(f'The crash at step "{missed[0]}" never came, as that step never finished.')

    # Jobs.

    def submit(
        self,
        job: JobToSubmit[R_co],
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
    ) -> TestJob[R_co]:
        """As `Client.submit`. The job runs as far as it can without the clock moving."""
        if not isinstance(job, JobCall):
            job = self.app.job_named(job).name
        submitting = self.client.submit(
            job,
            key=key,
            args=args,
            id=id,
            delay=delay,
            at=at,
            expires=expires,
            urgent=urgent,
            replace=replace,
            debounce=debounce,
            priority=priority,
            tenant=tenant,
            meta=meta,
        )
        return TestJob(self._harness, self.wait(submitting))

    def job(self, key: str | int, id: str | int) -> TestJob:
        return TestJob(self._harness, self.client.job(key, id))

    def status(self, key: str | int) -> KeyStatus:
        return self.wait(self.client.status(key, history=True))

    def tenants(self, *, limit: int = 100) -> TenantReport:
        return self.wait(self.client.tenants(limit=limit))

    def limits(self, name: str | None = None, *, limit: int = 100, after: str | None = None) -> LimitPage:
        return self.wait(self.client.limits(name, limit=limit, after=after))

    def cancel_where(self, *, job: str | Callable[..., Any] | None = None, **filters: Any) -> CancelReport:
        """As `Client.cancel_where`."""
        name = None if job is None else self.app.job_named(job).name
        return self.wait(self.client.cancel_where(job=name, **filters))

    def deliver(self, source: str, serial: str | int, body: bytes | str, *, content_type: str | None = None) -> None:
        """Deliver a callback."""
        self.wait(self.client.deliver(source, serial, body, content_type=content_type))

    def call_hook(
        self,
        name: str,
        body: events.Body = b"",
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        method: str = "POST",
        id: str | None = None,
        verify: bool = False,
    ) -> Reply:
        """Call a hook as its provider does. A mapping or a list is sent as JSON. What the API would refuse raises.

        Args:
            id: The event's, which a verifier would have found.
            verify: Run the hook's verifier, with its secret and the test's clock.
        """
        request = events.request_of(body, headers, query=query or {}, method=method, id=id)
        return self.wait(events.call_hook(self.app, self.client, name, request, verify))

    def publish(
        self,
        exchange: str,
        routing_key: str,
        body: events.Body,
        *,
        headers: Mapping[str, Any] | None = None,
        message_id: str | None = None,
    ) -> None:
        """Publish to an exchange that the app subscribes to. A mapping or a list is sent as JSON."""
        message = events.message_of(self.app, exchange, routing_key, body, headers or {}, message_id)
        with self._harness.broker.lock:
            self._harness.broker.publish(message)
        self._harness.run(0)

    @property
    def steps(self) -> list[StepRun]:
        """Every attempt at a step so far, in the order they began."""
        return list(self._harness.recorder.steps)

    @property
    def dead_letters(self) -> list[DeadLetter]:
        return [read_letter(delivery) for delivery in self._dead()]

    def retry(
        self, key: str | int, id: str | int, *, resume: bool = False, accept: bool = False, mismatch: str | None = None
    ) -> TestJob:
        """As `Client.retry`."""
        job = self.job(key, id)
        if accept or mismatch is not None:
            self.wait(self.client.retry(key, id, resume=resume, accept=accept, mismatch=mismatch))
            return job
        for position, delivery in enumerate(self._dead()):
            letter = read_letter(delivery)
            if (letter.key, letter.id) == (job.key, job.id):
                if why := why_not_retryable(letter, resume=resume):
                    raise Refused(f'Job "{job.id}" of key "{job.key}" was not retried. {why}')
                del self._harness.broker.queue(self.app.names.dead).ready[position]
                self.wait(
                    self.client.transport.send([write_retry(self.app.names, letter, delivery, resume=resume)], [job.id])
                )
                return job
        try:
            self.wait(self.client.try_now(self.client.job(key, id)))
        except (JobNotFound, Refused):
            raise JobNotFound(f'Key "{job.key}" has no failed, retrying or diverged job "{job.id}".') from None
        return job

    # Time.

    @property
    def now(self) -> datetime:
        return from_instant(self._harness.world.clock())

    def advance(self, duration: Duration) -> None:
        """Move the clock on, running everything that comes due on the way, each at its own time."""
        # Waits are rounded up to the next millisecond so that none ends early, and those should end too.
        self._harness.run(to_seconds(duration) + 0.001)

    def advance_to(self, moment: Moment) -> None:
        millis = to_instant(moment) - self._harness.world.clock()
        if millis < 0:
            raise ValueError(f"The clock cannot go back to {moment}. It is {self.now.isoformat()}.")
        self._harness.run(millis / 1000)

    def fire(self, schedule: str) -> datetime:
        """Move the clock on to the next firing of a schedule, or of a campaign that has one, and return its time."""
        try:
            due = self.wait(self.client.schedule(schedule)).next
        except ScheduleNotFound:
            hint = did_you_mean(schedule, [each.name for each in self.wait(self.client.schedules())])
            raise ValueError(f'App "{self.app.name}" has no schedule "{schedule}".{hint}') from None
        if due is None:
            raise ValueError(f'Schedule "{schedule}" is paused, so it has no next firing.')
        self.advance_to(due)
        return due

    def run_campaign(
        self,
        name: str,
        args: Mapping[str, Any] | BaseModel | None = None,
        *,
        instance: str | int | None = None,
        timeout: Duration = LONGEST_WAIT,
    ) -> CampaignStatus:
        """Start a campaign or rollout, and move the clock on until it has ended."""
        campaign = self.client.campaign(name)
        self.wait(campaign.run(args, instance=instance))
        return self.wait(campaign.wait(instance=instance), timeout)

    def failures(self, name: str, *, instance: str | int | None = None, run: str | None = None) -> CampaignFailures:
        """As `client.campaign(name).failures()`."""
        letters = self.dead_letters

        async def read_letters(limit: int, **filters: Any) -> DeadLetterPage:
            found = list(filter(DeadFilter(**filters).passes, letters))
            return DeadLetterPage(letters=found[:limit], matched=len(found), total=len(letters))

        return self.wait(CampaignHandle(self.client, name, read_letters).failures(instance=instance, run=run))

    # The archive, which is always on here.

    history = _waiting(Client.history)
    archived_job = _waiting(Client.archived_job)
    actions = _waiting(Client.actions)

    # Schedules, as `Client` has them.

    schedules = _waiting(Client.schedules)
    schedule = _waiting(Client.schedule)
    put_schedule = _waiting(Client.put_schedule)
    pause_schedule = _waiting(Client.pause_schedule)
    resume_schedule = _waiting(Client.resume_schedule)
    delete_schedule = _waiting(Client.delete_schedule)

    # Crashes.

    @property
    def crashes(self) -> int:
        """How often the worker has been killed."""
        return self._harness.crashes

    def crash(self, *, down_for: Duration = 0) -> None:
        """Kill the worker as kill -9 does, and start another, at once or after the clock has moved on."""
        self._harness.kill()
        self._harness.stay_down(to_seconds(down_for))
        self._harness.run(0)

    def deploy(self, app: App | None = None) -> None:
        """Stop the worker as SIGTERM does, and start another, with this version of the app if one is given."""
        app = app or self.app
        app.check()
        if (app.name, app.partitions) != (self.app.name, self.app.partitions):
            raise ValueError(f'The new version must be named "{self.app.name}" too, and have as many partitions.')
        self._harness.deploy(app)
        self.app = app
        self._harness.run(0)

    def crash_in(self, step: str | Callable[..., Any]) -> None:
        """Kill the worker when this step next finishes, before that is recorded: its effect has happened."""
        self._harness.recorder.crashes.append(PlannedCrash(self._step_name(step), once_recorded=False))

    def crash_after(self, step: str | Callable[..., Any]) -> None:
        """Kill the worker when this step is next recorded, before the job goes on."""
        self._harness.recorder.crashes.append(PlannedCrash(self._step_name(step), once_recorded=True))

    # Everything else.

    @property
    def client(self) -> Client:
        """Give its calls to `wait`, instead of awaiting them."""
        return self._harness.client

    def wait(self, awaitable: Awaitable[R], timeout: Duration = LONGEST_WAIT) -> R:
        """Run a coroutine in the test's world, moving the clock on as far as it needs."""
        waiting = self._harness.wait(awaitable, to_seconds(timeout))
        if waiting.cancelled():
            raise TimeoutError(f"It did not end within {timeout} of virtual time.")
        return waiting.result()

    def _dead(self) -> list[Delivery]:
        letters = self._harness.broker.queue(self.app.names.dead).messages
        return [Delivery(tag, False, each.key, each.body, each.properties) for tag, each in enumerate(letters)]

    def _step_name(self, step: str | Callable[..., Any]) -> str:
        for definition in self.app.steps:
            if step == definition.name or getattr(step, "__wrapped__", None) is definition.function:
                return definition.name
        name = str(getattr(step, "__name__", step))
        hint = did_you_mean(name, [definition.name for definition in self.app.steps])
        raise ValueError(f'App "{self.app.name}" has no step "{name}".{hint}')
