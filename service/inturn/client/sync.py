"""The client for threads. Its work is done on one background event loop for the whole process."""

import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, cast

from inturn.app.job_calls import JobToSubmit, R_co
from inturn.client.background import wait_for
from inturn.client.campaigns import CampaignHandle
from inturn.client.client import Client
from inturn.client.handle import JobHandle
from inturn.wire.callbacks import Callback, Ticket
from inturn.wire.times import Duration

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wait_for(method(self._inner, *args, **kwargs))

    return call


def _submitting(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, JobHandle[R]]],
) -> Callable[Concatenate[Any, P], "SyncJobHandle[R]"]:
    @wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> "SyncJobHandle[R]":
        return SyncJobHandle(wait_for(method(self._inner, *args, **kwargs)))

    return call


class _Submit(Protocol[P]):
    def __call__(self, job: JobToSubmit[R_co], *args: P.args, **kwargs: P.kwargs) -> "SyncJobHandle[R_co]": ...


def _typed(submit: Callable[Concatenate[Any, Any, P], Any]) -> _Submit[P]:
    """Passing through a decorator, the result's type loses its default, which a job given by name needs."""
    return cast(_Submit[P], submit)


class SyncJobHandle(Generic[R_co]):
    def __init__(self, handle: JobHandle[R_co]) -> None:
        self._inner = handle
        self.key = handle.key
        self.id = handle.id

    outcome = _blocking(JobHandle.outcome)
    status = _blocking(JobHandle.status)
    cancel = _blocking(JobHandle.cancel)
    signal = _blocking(JobHandle.signal)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for what the job returns. Raises JobFailed or JobCancelled if it ends otherwise."""
        return self._inner.result_of(self.outcome(timeout))


class SyncCampaignHandle:
    def __init__(self, handle: CampaignHandle) -> None:
        self._inner = handle

    run = _blocking(CampaignHandle.run)
    status = _blocking(CampaignHandle.status)
    pause = _blocking(CampaignHandle.pause)
    resume = _blocking(CampaignHandle.resume)
    cancel = _blocking(CampaignHandle.cancel)
    wait = _blocking(CampaignHandle.wait)
    instances = _blocking(CampaignHandle.instances)
    failures = _blocking(CampaignHandle.failures)


class SyncTicket:
    def __init__(self, ticket: Ticket) -> None:
        self._inner = ticket
        self.source = ticket.source
        self.serial = ticket.serial

    @property
    def url(self) -> str:
        return self._inner.url

    def wait(self) -> Callback:
        """Block until the callback comes. Raises CallbackTimeout."""
        return wait_for(self._inner)

    def __iter__(self) -> Iterator[Callback]:
        """With `many=True`: each callback, until CallbackTimeout."""
        aiter(self._inner)
        return iter(self.wait, None)


class SyncClient:
    """`Client` with blocking calls. Threads may share one, and it survives a fork."""

    def __init__(
        self, app: str, url: str | None = None, *, timeout: Duration = "30s", history_url: str | None = None
    ) -> None:
        self._new = partial(Client, app, url, timeout=timeout, history_url=history_url)
        self._clients = {os.getpid(): self._new()}

    @property
    def _inner(self) -> Client:
        return self._clients.get(os.getpid()) or self._clients.setdefault(os.getpid(), self._new())

    def __enter__(self) -> Self:
        wait_for(self._inner.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(Client.close)
    submit = _typed(_submitting(Client.submit))
    status = _blocking(Client.status)
    deliver = _blocking(Client.deliver)
    jobs = _blocking(Client.jobs)
    stuck_keys = _blocking(Client.stuck_keys)
    near_keys = _blocking(Client.near_keys)
    history = _blocking(Client.history)
    archived_job = _blocking(Client.archived_job)
    actions = _blocking(Client.actions)
    cancel_where = _blocking(Client.cancel_where)
    pause = _blocking(Client.pause)
    resume = _blocking(Client.resume)
    pause_app = _blocking(Client.pause_app)
    resume_app = _blocking(Client.resume_app)
    limits = _blocking(Client.limits)
    tenants = _blocking(Client.tenants)
    partitions = _blocking(Client.partitions)
    workers = _blocking(Client.workers)
    backlog = _blocking(Client.backlog)
    retry = _submitting(Client.retry)
    dead_letters = _blocking(Client.dead_letters)
    retry_dead = _blocking(Client.retry_dead)
    drop_dead = _blocking(Client.drop_dead)
    campaigns = _blocking(Client.campaigns)
    schedules = _blocking(Client.schedules)
    schedule = _blocking(Client.schedule)
    put_schedule = _blocking(Client.put_schedule)
    pause_schedule = _blocking(Client.pause_schedule)
    resume_schedule = _blocking(Client.resume_schedule)
    delete_schedule = _blocking(Client.delete_schedule)

    def campaign(self, name: str) -> SyncCampaignHandle:
        return SyncCampaignHandle(self._inner.campaign(name))

    def submit_many(self, jobs: Iterable[Mapping[str, Any]]) -> list[SyncJobHandle]:
        # Listed here, because the iterable may be tied to this thread, as a database cursor is.
        return [SyncJobHandle(handle) for handle in wait_for(self._inner.submit_many(list(jobs)))]

    def job(self, key: str | int, id: str | int) -> SyncJobHandle:
        return SyncJobHandle(self._inner.job(key, id))

    @contextmanager
    def expect(
        self, source: str, *, serial: str | int | None = None, timeout: Duration = "1m", many: bool = False
    ) -> Iterator[SyncTicket]:
        """Open a wait for one callback. Call the ticket's `wait()` inside the block."""
        waiting = self._inner.expect(source, serial=serial, timeout=timeout, many=many)
        ticket = wait_for(waiting.__aenter__())
        try:
            yield SyncTicket(ticket)
        finally:
            wait_for(waiting.__aexit__(None, None, None))
