"""Checking a job before it is sent, against as much as is known of the app."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inturn.app.submissions import write_checked_submission
from inturn.wire.envelope import JSON, Properties
from inturn.wire.errors import InvalidRequest, unknown_job
from inturn.wire.presence import WorkerStatus
from inturn.wire.submission import SHARED_NAMES
from inturn.wire.times import wall_clock
from inturn_topology import Names

if TYPE_CHECKING:
    from inturn.app.app import App
    from inturn.jobfile.cells import Kind

_PROPERTIES = Properties(JSON)


@dataclass(frozen=True)
class KnownJobs:
    names: Names
    code: "App | None" = None
    jobs: Collection[str] | None = None
    """None if nobody can say which jobs there are."""
    setting_arguments: Mapping[str, list[str]] | None = None
    """As a worker reports them."""

    @classmethod
    def of(cls, app: str, code: "App | None", workers: Collection[WorkerStatus]) -> "KnownJobs":
        known = set(code.jobs) if code else {job for worker in workers for job in worker.jobs} if workers else None
        return cls(Names(app), code, known, next((worker.setting_arguments for worker in workers), None))

    def argument_names(self, job: str | None) -> list[str]:
        """Of one job, or of all."""
        definitions = self.code.jobs.values() if self.code else ()
        return [name for each in definitions if job in (None, each.name) for name in each.arguments.names]

    def arguments_named_like_settings(self, job: str | None) -> list[str] | None:
        """Of one job, or of all. None if nobody can say."""
        if self.code:
            return [name for name in self.argument_names(job) if name in SHARED_NAMES]
        if self.setting_arguments is None:
            return None
        return [name for each, names in self.setting_arguments.items() if job in (None, each) for name in names]

    def kind_of(self, job: str | None, argument: str) -> "Kind":
        if not self.code or job not in self.code.jobs:
            return "unknown"
        from inturn.app.argument_kinds import kind_of

        return kind_of(self.code.jobs[job].arguments, argument)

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
