"""What a partition needs to know of a job name. It is plain data, which workers tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from inturn.wire.fields import Priority
from inturn.wire.limits import MAX_TENANT_BYTES
from inturn.wire.permits import Limit, Needs, needs_of_job
from inturn.wire.submission import Job, arguments_of


@dataclass(frozen=True, slots=True)
class Policy:
    expires: float | str | None = None
    pause_on_failure: bool = False
    limits: tuple[Limit, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Of the arguments that its limits, its tag and its tenant go by."""
    then: str | None = None
    """A job to submit with each outcome as its argument."""
    priority: Priority | None = None
    tenant_by: str | None = None
    """The argument that names the tenant, or "key"."""
    on: str | None = None
    secrets: tuple[tuple[str, ...], ...] = ()
    """Where its annotations say that its arguments hold secrets."""

    def needs(self, key: str, job: Job) -> Needs:
        """Raises InvalidRequest if the job's arguments do not give its limits their values."""
        return needs_of_job(self.limits, self.defaults, key, job)

    def with_defaults(self, key: str, job: Job) -> Job:
        tenant = job.tenant
        if tenant is None and self.tenant_by:
            default = self.defaults.get(self.tenant_by)
            value = key if self.tenant_by == "key" else arguments_of(job).get(self.tenant_by, default)
            tenant = str(value)[:MAX_TENANT_BYTES] if isinstance(value, str | int) else None
        return job._replace(priority=job.priority or self.priority, tenant=tenant)
