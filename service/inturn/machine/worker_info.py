"""What a machine needs to know of the worker that owns it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from inturn.wire.fields import Priority
from inturn.wire.internal import Activity
from inturn.wire.limits import MAX_TENANT_BYTES
from inturn.wire.permits import Limit, Needs, needs_of_job
from inturn.wire.submission import Job, arguments_of
from inturn.wire.times import Duration, Moment


@dataclass(frozen=True, slots=True)
class Policy:
    expires: Duration | Moment | None = None
    pause_on_failure: bool = False
    limits: tuple[Limit, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Of the arguments that its limits go by."""
    then: str | None = None
    """A job to submit with each outcome as its argument."""
    priority: Priority | None = None
    tenant_by: str | None = None
    """The argument that names the tenant, or "key"."""

    def needs(self, key: str, job: Job) -> Needs:
        """Raises InvalidRequest if the job's arguments do not give its limits their values."""
        return needs_of_job(self.limits, self.defaults, key, job)

    def with_defaults(self, key: str, job: Job) -> Job:
        tenant = job.tenant
        if tenant is None and self.tenant_by:
            value = key if self.tenant_by == "key" else arguments_of(job).get(self.tenant_by)
            tenant = str(value)[:MAX_TENANT_BYTES] if isinstance(value, str | int) else None
        return job._replace(priority=job.priority or self.priority, tenant=tenant)


class WorkerInfo(Protocol):
    id: str
    lease: int
    policies: Mapping[str, Policy]

    def rejection(self, job: Job) -> str | None:
        """Why no worker can run this job. None if this one can, or if another might."""

    @property
    def activity_of(self) -> Callable[[str, int], Activity | None]:
        """By key and fence: what a run of this worker is doing."""

    @property
    def should_publish(self) -> Callable[[str, int], bool]:
        """Whether an outcome with this routing key is worth publishing at this time."""
