"""Checking a job before it is sent, against as much as is known of the app."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from inturn.app.app import App
from inturn.client.submissions import write_checked_submission
from inturn.wire.envelope import JSON, Properties
from inturn.wire.errors import InvalidRequest, unknown_job
from inturn.wire.presence import WorkerStatus
from inturn.wire.times import wall_clock
from inturn_topology import Names

_PROPERTIES = Properties(JSON)


@dataclass(frozen=True)
class KnownJobs:
    names: Names
    code: App | None = None
    jobs: Collection[str] | None = None
    """None if nobody can say which jobs there are."""

    @classmethod
    def of(cls, app: str, code: App | None, workers: Collection[WorkerStatus]) -> "KnownJobs":
        known = set(code.jobs) if code else {job for worker in workers for job in worker.jobs} if workers else None
        return cls(Names(app), code, known)

    def argument_names(self, job: str | None) -> list[str]:
        """Of one job, or of all."""
        definitions = self.code.jobs.values() if self.code else ()
        return [name for each in definitions if job in (None, each.name) for name in each.arguments.names]

    def check_name(self, job: str) -> None:
        if self.jobs is not None and job not in self.jobs:
            raise UnknownJob(unknown_job(job, self.names.app, self.jobs))

    def check(self, fields: dict[str, Any]) -> int:
        """Returns the size of the job's message."""
        self.check_name(fields["job"])
        message, _ = write_checked_submission(self.names, fields, wall_clock(), _PROPERTIES, self.code)
        return len(message.body)


class UnknownJob(InvalidRequest, LookupError):
    pass
