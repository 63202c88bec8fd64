"""Finding a job's labels, wherever its body is, and what is kept of them once the body has gone."""

from collections.abc import Collection

from inturn.machine.paging import LotReader
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.children import CHILD_SIGNAL, parent_at
from inturn.wire.labels import LISTED_ARGS, Labels, read_labels, write_labels
from inturn.wire.masking import SecretPath
from inturn.wire.submission import INTERNAL, Job
from inturn.wire.values.packing import TYPES


class JobLabels:
    def __init__(self, state: State, worker: WorkerInfo, lots: LotReader) -> None:
        self._state = state
        self._policies = worker.roster.policies
        self._lots = lots
        self.lacked_a_lot = False
        """Set when a body was asked for that is still on its way from the overflow queue."""

    def of(self, key: str, job: Job, room: int = LISTED_ARGS) -> Labels:
        """inturn's own jobs have none, since their arguments hold other jobs' data."""
        if job.name.startswith(INTERNAL):
            return {}
        policy = self._policies.get(job.name)
        labels: Labels = {"args_count": None}
        if job.body:
            labels = read_labels(str(job.body), policy.secrets if policy else None, room)
        # Unlike those in its body, the job's own have been checked and have its defaults.
        if job.priority:
            labels["priority"] = job.priority
        if job.tenant:
            labels["tenant"] = job.tenant
        return labels | self.parent_of(ident_of(key, job.id))

    def to_keep(self, key: str, job: Job, room: int = LISTED_ARGS) -> str:
        """For `read_labels`, which needs no secrets for it. Most bodies serve as they are, unread."""
        body, policy = job.body, self._policies.get(job.name)
        if (
            type(body) is str
            and len(body) <= room
            and policy
            and not (policy.secrets or job.priority or job.tenant or TYPES in body or job.name.startswith(INTERNAL))
            and not (self._state.waiters.watchers and self.parent_of(ident_of(key, job.id)))
        ):
            return body
        return write_labels(labels) if (labels := self.of(key, job, room)) else ""

    def secrets_of(self, job: Job) -> Collection[SecretPath]:
        policy = self._policies.get(job.name)
        return policy.secrets if policy else ()

    def with_body(self, key: str, job: Job) -> Job:
        """A queued job, with its body if its lot is at hand. Otherwise the lot is fetched."""
        overflow = self._state.overflow
        entry = None if job.body else overflow.entries.find(key, job.id)
        if entry and (summary := overflow.lots[entry.lot].summary):
            if whole := self._lots.read(summary.lot_id, entry.place):
                return whole
            self.lacked_a_lot |= not self._lots.is_missing(summary.lot_id)
        return job

    def parent_of(self, ident: str) -> Labels:
        for address in self._state.waiters.watchers.get(ident, ()):
            if CHILD_SIGNAL in address and (parent := parent_at(address)):
                return {"parent": {"key": parent[0], "id": parent[1]}}
        return {}
