"""The part of `Client` that operators use: finding jobs, pausing, and looking at workers, partitions and backlog."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from inturn.broker import NotFound
from inturn.broker.errors import MessageRejected
from inturn.client.base import ClientBase
from inturn.client.errors import AppNotFound, NoWorker, Refused
from inturn.client.requests import OpenRequest, Reply
from inturn.wire.control import Find, JobFilter
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import validated
from inturn.wire.presence import EVERYONE, WorkerStatus, all_workers
from inturn.wire.status import (
    CancelReport,
    JobPage,
    JobState,
    JobStatus,
    PartitionStatus,
    TenantReport,
    TenantStatus,
    UnfinishedState,
)
from inturn.wire.times import format_instant
from inturn.wire.values.packing import pack_arguments
from inturn_topology import DELAY_QUEUE_SECONDS

# How long to wait for a worker or partition that may be gone, when the others' answers are of use.
_STRAGGLER_SECONDS = 3.0
# How long `backlog` trusts the partition count that it has read.
_RECOUNT_MS = 60_000


class Backlog(BaseModel):
    """Messages in the broker that no worker has been handed yet."""

    jobs: int
    control: int = Field(description="Requests, callbacks and urgent jobs.")
    delayed: int = Field(description="Bodies of delayed jobs in the delay queues.")
    dead: int
    partitions: list[int] = Field(description="`jobs`, by partition.")
    missing: list[str] = Field(description="Queues that should exist and do not.")


class OperationsMixin(ClientBase):
    # What `backlog` last saw.
    _partitions = _counted_at = _dead = 0

    async def jobs(
        self,
        *,
        state: JobState | None = None,
        job: str | None = None,
        tenant: str | int | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> JobPage:
        """Find jobs across all keys, in order of key and id. With no state, all that are unfinished."""
        filters = {"state": state, "job": job, "tenant": tenant}
        query = validated(Find, filters | {"limit": limit, "after": read_cursor(after)})
        replies = await self.transport.ask_partitions(query.model_dump(exclude_none=True))
        found = sorted((each for reply in replies for each in reply["jobs"]), key=_position)
        page = found[:limit]
        more = len(found) > limit or any(len(reply["jobs"]) == limit for reply in replies)
        cursor = urlsafe_b64encode(_position(page[-1]).encode()).decode() if more else None
        unread = any(reply.get("unread") for reply in replies)
        return JobPage(jobs=[JobStatus.model_validate(each) for each in page], next=cursor, unread=unread)

    async def tenants(self, *, limit: int = 100) -> TenantReport:
        """How many queued and begun jobs each tenant has. Every partition counts its jobs, so do not poll it."""
        if limit < 1:
            raise InvalidRequest('"limit" is at least 1.', "limit")
        replies = await self.transport.ask_partitions({"op": "tenants"})
        counts: defaultdict[str | None, Counter[UnfinishedState]] = defaultdict(Counter)
        for each in (each for reply in replies for each in reply["tenants"]):
            counts[each["tenant"]].update(each["jobs"])
        busiest = sorted(counts, key=lambda tenant: (-counts[tenant].total(), tenant or ""))[:limit]
        return TenantReport(
            tenants=[TenantStatus(tenant=tenant, jobs=counts[tenant]) for tenant in busiest],
            total=len(counts),
            uncounted=sum(reply["uncounted"] for reply in replies),
        )

    async def cancel_where(
        self,
        *,
        job: str | None = None,
        key: str | int | None = None,
        tenant: str | int | None = None,
        state: UnfinishedState | None = None,
        args: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> CancelReport:
        """Cancel every unfinished job that passes all the filters, also those that no worker has read yet.

        Args:
            args: Arguments that a job was submitted with. Values are compared as text, so "2" matches 2.
            dry_run: Only count them.
        """
        filters = {"job": job, "key": key, "tenant": tenant, "state": state, "args": args and pack_arguments(args)}
        # Left in the broker, the request would later catch jobs that were submitted after it.
        expires = format_instant(self.clock() + round(self.transport.timeout * 1000))
        request = validated(JobFilter, filters).model_dump() | {"op": "cancel_where", "dry_run": dry_run}
        try:
            replies = await self.transport.ask_partitions(request | {"expires": expires})
        except NoWorker:
            raise NoWorker(
                f'Not every partition of app "{self.app}" answered in time, so matching jobs may be left. '
                "Make sure that workers are running, and try again."
            ) from None
        if any(reply.get("expired") for reply in replies):
            raise Refused("The request had expired by a worker's clock, so jobs may be left. Run `inturn doctor`.")
        return CancelReport(
            count=sum(reply["count"] for reply in replies),
            unread=any(reply["unread"] for reply in replies),
            unchecked=sum(reply["unchecked"] for reply in replies),
        )

    async def pause_app(self) -> None:
        """Let no further job of any key begin."""
        await self.transport.ask_partitions({"op": "pause_app"})

    async def resume_app(self) -> None:
        """Undo `pause_app`. Keys that were paused one by one stay so."""
        await self.transport.ask_partitions({"op": "resume_app"})

    async def partitions(self) -> list[PartitionStatus]:
        """The partitions that have an owner who answers."""
        replies = await self.transport.ask_partitions({"op": "stats"}, partial_after=_STRAGGLER_SECONDS)
        return [PartitionStatus.model_validate(reply) for reply in replies]

    async def workers(self) -> list[WorkerStatus]:
        """The running workers. If there are none, it says so at once."""
        try:
            request = await self._roll_call(_STRAGGLER_SECONDS)
            if not request.replies:
                # The call was routed, so a worker is connected. It may only be busy.
                request = await self._roll_call(self.transport.timeout)
        except NotFound:
            return []
        by_name = {reply["worker"]: reply for reply in request.replies}
        return [WorkerStatus.model_validate(by_name[name]) for name in sorted(by_name)]

    async def backlog(self) -> Backlog:
        """Counts from the broker itself. It needs no worker, and is cheap however much waits."""
        admin, names = await self.transport.admin(), self.names
        if not self._partitions or self.clock() - self._counted_at > _RECOUNT_MS:
            self._partitions, self._counted_at = await admin.partitions(names), self.clock()
        if not self._partitions:
            raise AppNotFound(self.app)
        jobs = [names.jobs_queue(number) for number in range(self._partitions)]
        control = [names.control_queue(number) for number in range(self._partitions)]
        delay_queues = [names.delay_queue(seconds) for seconds in DELAY_QUEUE_SECONDS]
        queues = [*jobs, *control, *delay_queues, names.dead]
        depths = await admin.depths(queues)
        ready = {queue: depths[queue].ready if queue in depths else 0 for queue in queues}
        missing = [queue for queue in queues if queue not in depths]
        if missing:
            self._partitions = 0
        # Whoever is looking at the letters holds them for that moment, and the broker then counts none.
        is_read = names.dead in depths and depths[names.dead].consumers
        self._dead = max(self._dead, ready[names.dead]) if is_read else ready[names.dead]
        return Backlog(
            jobs=sum(ready[queue] for queue in jobs),
            control=sum(ready[queue] for queue in control),
            delayed=sum(ready[queue] for queue in delay_queues),
            dead=self._dead,
            partitions=[ready[queue] for queue in jobs],
            missing=missing,
        )

    async def _roll_call(self, seconds: float) -> OpenRequest:
        call = partial(self.transport.gather, self.names.workers, EVERYONE, {"op": "roll_call"}, all_workers, seconds)
        for _ in range(20):
            try:
                return await call()
            except MessageRejected:
                # The broker rejects messages from when a leaving worker's queue goes until its binding does.
                await asyncio.sleep(0.1)
        return await call()


def _position(job: Reply) -> str:
    return f"{job['key']}\0{job['id']}"


def read_cursor(cursor: str | None) -> str:
    try:
        return urlsafe_b64decode(cursor or "").decode()
    except ValueError:
        raise InvalidRequest('"after" takes the "next" value of the previous page.', "after") from None
