"""Each key's lane: the one job that has begun, and the jobs queued behind it, in memory and then in the overflow."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import orjson

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.machine.state.histories import Histories
from inturn.machine.state.overflow import Overflow
from inturn.wire.fields import Priority
from inturn.wire.internal import SUSPEND, Record, Suspend
from inturn.wire.journal import Change
from inturn.wire.scratch import Text
from inturn.wire.stored import Layout, read_job, write_job
from inturn.wire.submission import Job

# A plain dict is lighter, but a long one is slow to give up its first entry again and again.
_SHORT_QUEUE = 16

# Ranks, in the order in which they get a free slot.
URGENT, HIGH, NORMAL, LOW = RANKS = range(4)


@dataclass(slots=True)
class Active:
    """A job that has begun. It holds its key until it ends, with a run or without one."""

    job: Job
    started: int
    since: int
    records: dict[str, Record]
    signals: dict[str, Text]
    fence: int = 0
    """The fence of its run, or 0 between runs."""
    worker: str = ""
    lease: int = 0
    seq: int = 0
    held_until: int = 0
    silent: int = 0
    """For at least this many milliseconds no owner has had a renewal of its run."""
    wait: Suspend | None = None
    """How its last run ended."""
    cancelled: bool = False
    crashes: int = 0
    """Runs lost in a row with nothing to show."""
    times_cleared: int = 0
    forced: bool = False
    """It was cancelled by force, and ends when its run does."""
    diverged: bool = False
    """Its last replay diverged, and no run has recorded anything since."""
    mismatch: str | None = None
    """The name of the mismatch at which it has diverged."""
    in_memory: int = 0
    spilled: int = 0
    running: int = 0
    """These three are its bytes as `Histories` counts them, and are not stored."""
    signal_bytes: int = 0


# The job itself is stored beside these fields.
_ACTIVE = Layout(
    Active,
    started="started",
    since="since",
    records="records",
    signals="signals",
    fence="fence",
    worker="worker",
    lease="lease",
    seq="seq",
    held_until="held_until",
    silent="silent",
    wait="wait",
    cancelled="cancelled",
    crashes="crashes",
    times_cleared="acquittals",
    forced="forced",
    diverged="diverged",
    mismatch="mismatch",
)


class Lanes(Part):
    def __init__(self, log: list[Change], keep: Callable[[Text], Text]) -> None:
        super().__init__(log)
        self.histories = Histories(keep)
        self.active: dict[str, Active] = {}
        self.queues: dict[str, dict[str, Job]] = {}
        self.urgent: dict[str, dict[str, Job]] = {}
        self.overflow = Overflow(log, self._count_priority)
        self.overflowed = self.overflow.entries.by_key
        # These count only the jobs in memory.
        self.count = self.bytes = self.begun_bytes = 0
        # How many jobs of that priority each key has, the one that has begun included.
        self._high: dict[str, int] = {}
        self.low: dict[str, int] = {}

    def rank(self, key: str, first: Job) -> int:
        """The best of the lane's jobs, since none of them can start before the first has ended."""
        if first.urgent or key in self.urgent:
            return URGENT
        if key in self._high:
            return HIGH
        return LOW if key in self.low and self.low[key] == self.length(key) + (key in self.active) else NORMAL

    def head(self, key: str) -> Job | None:
        queue = self.urgent[key] if key in self.urgent else self.queues.get(key)
        if queue:
            return queue[next(iter(queue))]
        return self.overflow.job(self.overflow.entries.first(key)) if key in self.overflowed else None

    def holds(self, key: str, job_id: str) -> bool:
        return (
            (key in self.queues and job_id in self.queues[key])
            or (key in self.active and self.active[key].job.id == job_id)
            or (key in self.urgent and job_id in self.urgent[key])
            or (key in self.overflowed and self.overflow.entries.find(key, job_id) is not None)
        )

    def queued(self, key: str, job_id: str) -> Job | None:
        """Here, in `head` and in `queue_of`, a job whose body is in the overflow queue has an empty one."""
        if key in self.overflowed and (entry := self.overflow.entries.find(key, job_id)):
            return self.overflow.job(entry)
        if (queue := self.queues.get(key)) and job_id in queue:
            return queue[job_id]
        return queue.get(job_id) if (queue := self.urgent.get(key)) else None

    def has_same_body(self, key: str, job: Job) -> bool:
        """Whether the last job with its id has the same body."""
        if key in self.overflowed and (entry := self.overflow.entries.find(key, job.id)):
            return self.overflow.has_body(entry, job)
        active = self.begun(key, job.id)
        last = self.queued(key, job.id) or (active.job if active else None)
        return last is not None and last.body == job.body

    def begun(self, key: str, job_id: str) -> Active | None:
        active = self.active.get(key)
        return active if active and active.job.id == job_id else None

    def queue_of(self, key: str) -> Iterator[Job]:
        in_memory = [lanes[key].values() for lanes in (self.urgent, self.queues) if key in lanes]
        return chain(*in_memory, map(self.overflow.job, self.overflow.entries.of(key)))

    def queued_ids(self, key: str) -> list[str]:
        return [*self.urgent.get(key, ()), *self.queues.get(key, ()), *self.overflow.entries.ids(key)]

    def length(self, key: str) -> int:
        return len(self.queues.get(key, ())) + len(self.urgent.get(key, ())) + self.overflow.entries.length(key)

    def keys_with_queues(self) -> Iterator[str]:
        queues, urgent = self.queues, self.urgent
        overflowed = (key for key in self.overflowed if key not in queues and key not in urgent)
        return chain(queues, (key for key in urgent if key not in queues), overflowed)

    @journals_itself("add", None, read_job)
    def add(self, key: str, job: Job) -> None:
        self._log.append(("add", key, write_job(job)))
        lanes = self.urgent if job.urgent else self.queues
        queue = lanes.get(key)
        if queue is None:
            lanes[key] = {job.id: job}
        else:
            queue[job.id] = job
            if len(queue) > _SHORT_QUEUE and type(queue) is dict:
                lanes[key] = OrderedDict(queue)
        self.count += 1
        self.bytes += len(job.body)
        if job.priority:
            self._count_priority(key, job.priority, 1)

    @journals_itself("drop")
    def drop(self, key: str, job_id: str) -> None:
        self._log.append(("drop", key, job_id))
        active = self.active.get(key)
        if active and active.job.id == job_id:
            self.begun_bytes -= len(active.job.body)
            self.histories.drop(active)
            self._uncount(key, self.active.pop(key).job)
        else:
            self._take_queued(key, job_id)

    @journaled("unqueue")
    def drop_queued(self, key: str, job_id: str) -> None:
        """It leaves the job that has begun alone, which has the same id if this one was to replace it."""
        self._take_queued(key, job_id)

    @journals_itself("start")
    def start(self, key: str, job_id: str, fence: int, worker: str, lease: int, now: int) -> None:
        self._log.append(("start", key, job_id, fence, worker, lease, now))
        active = self.active.get(key)
        if active is None:
            job = self._dequeue(key, job_id)
            self.begun_bytes += len(job.body)
            # A dead letter of format 1 can be retried long after its journal was upgraded.
            records = mark_as_format_1(orjson.loads(job.steps), now) if job.steps else {}
            active = self.active[key] = Active(job, now, now, records, {}, fence, worker, lease)
            if records:
                self.histories.adopt(active)
        else:
            active.since, active.fence, active.worker, active.lease = now, fence, worker, lease
            active.seq = active.held_until = active.silent = 0
            self.histories.recount(active)

    @journals_itself("record")
    def record(self, key: str, seq: int, records: dict[str, Record], forget: Sequence[str], held_until: int) -> None:
        active = self.active[key]
        active.seq, active.held_until = seq, held_until
        if forget:
            active.signal_bytes -= sum(len(active.signals.get(name, "")) for name in set(forget))
            self.histories.forget(active, forget)
        if records:
            records = self.histories.store(active, records)
            active.crashes, active.diverged = 0, False
        self._log.append(("record", key, seq, records, forget, held_until))

    @journals_itself("suspend", None, SUSPEND.read)
    def suspend(self, key: str, wait: Suspend, crashes: int, now: int) -> None:
        self._log.append(("suspend", key, SUSPEND.write(wait), crashes, now))
        active = self.active[key]
        active.fence, active.wait, active.crashes, active.since = 0, wait, crashes, now
        active.diverged = wait.diverged
        active.mismatch = next(iter(wait.signals), None) if wait.diverged else None
        self.histories.spill_body(active)

    @journaled("wake")
    def wake(self, key: str) -> None:
        active = self.active[key]
        active.wait = active.wait and replace(active.wait, until=0)

    @journaled("silence")
    def silence(self, key: str, millis: int) -> None:
        self.active[key].silent = millis

    @journaled("acquit")
    def clear_suspicion(self, key: str) -> None:
        active = self.active[key]
        active.crashes = 0
        active.times_cleared += 1

    @journals_itself("signal")
    def signal(self, key: str, name: str, value: str) -> None:
        active = self.active[key]
        active.signal_bytes += len(value) - len(active.signals.get(name, ""))
        self._log.append(("signal", key, name, self.histories.signal(active, name, value)))

    @journaled("cancel")
    def cancel(self, key: str) -> None:
        self.active[key].cancelled = True

    @journaled("force")
    def force(self, key: str) -> None:
        self.active[key].forced = True

    @journaled("active")
    def _restore(self, key: str, job: Sequence[Any], fields: dict[str, Any]) -> None:
        active = self.active[key] = _ACTIVE.read(fields, job=read_job(job))
        active.wait = fields["wait"] and SUSPEND.read(fields["wait"])
        self.histories.adopt(active)
        active.signal_bytes = sum(map(len, active.signals.values()))
        self.count += 1
        self.bytes += len(active.job.body)
        self.begun_bytes += len(active.job.body)
        self._count_priority(key, active.job.priority, 1)

    def snapshot(self) -> Iterator[Change]:
        begun = [("active", key, write_job(active.job), _fields_of(active)) for key, active in self.active.items()]
        queues = [(key, list(queue.values())) for lanes in (self.urgent, self.queues) for key, queue in lanes.items()]
        return chain(begun, (("add", key, write_job(job)) for key, jobs in queues for job in jobs))

    def _take_queued(self, key: str, job_id: str) -> None:
        if key in self.overflowed and self.overflow.entries.find(key, job_id):
            self.overflow.remove(key, job_id)
        else:
            self._uncount(key, self._dequeue(key, job_id))

    def _uncount(self, key: str, job: Job) -> None:
        self.count -= 1
        self.bytes -= len(job.body)
        if job.priority:
            self._count_priority(key, job.priority, -1)

    def _count_priority(self, key: str, priority: Priority | None, change: int) -> None:
        if priority in ("high", "low"):
            counts = self._high if priority == "high" else self.low
            counts[key] = counts.get(key, 0) + change
            if not counts[key]:
                del counts[key]

    def _dequeue(self, key: str, job_id: str) -> Job:
        lanes = self.urgent if key in self.urgent and job_id in self.urgent[key] else self.queues
        queue = lanes[key]
        job = queue.pop(job_id)
        if not queue:
            del lanes[key]
        return job


def rank_of(job: Job) -> int:
    return URGENT if job.urgent else HIGH if job.priority == "high" else LOW if job.priority == "low" else NORMAL


def mark_as_format_1(records: dict[str, Record], started: int) -> dict[str, Record]:
    """Records of format 1 say nothing of the code. A "code" record with no data tells the runner so."""
    records.setdefault("code", ("code", started, None))
    return records


def _fields_of(active: Active) -> dict[str, Any]:
    fields = _ACTIVE.write(active)
    fields["wait"] = active.wait and SUSPEND.write(active.wait)
    fields["records"], fields["signals"] = active.records.copy(), active.signals.copy()
    return fields
