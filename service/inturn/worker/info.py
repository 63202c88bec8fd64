"""The worker as its partitions' machines see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from inturn.app.definitions import JobDefinition
from inturn.machine import Policy, Roster
from inturn.wire.errors import InvalidRequest, unknown_job
from inturn.wire.internal import Activity
from inturn.wire.submission import INTERNAL, WEBHOOK_JOB, Job
from inturn.wire.times import format_instant, to_instant


@dataclass
class LocalWorker:
    app: str
    id: str
    lease: int
    jobs: Mapping[str, JobDefinition]
    roster: Roster
    activity_of: Callable[[str, int], Activity | None]
    keeps_history: bool = False

    def rejection(self, job: Job) -> str | None:
        if job.name in self.jobs:
            try:
                self.jobs[job.name].arguments.read(str(job.body))
            except InvalidRequest as error:
                return str(error)
            except Exception:
                # A validator of the user's has a fault. The run will meet it too, and report it in full.
                return None
            return None
        return unknown_job(job.name, self.app, (name for name in self.jobs if not name.startswith(INTERNAL)))


def policy_of(job: JobDefinition) -> Policy:
    then = f"{WEBHOOK_JOB}{job.webhook}" if job.webhook else None
    pauses = job.on_failure == "pause"
    expires = job.expires
    if isinstance(expires, datetime | timedelta):
        expires = format_instant(to_instant(expires)) if isinstance(expires, datetime) else expires.total_seconds()
    return Policy(
        expires,
        pauses,
        job.limits,
        job.defaults,
        then,
        job.priority,
        job.tenant_by,
        job.on,
        secrets=(*job.arguments.secrets, *job.carried_secrets),
    )
