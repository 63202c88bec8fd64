"""What an upgrade did to the jobs, from the records of their steps alone. It shares no code with the service."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime

SCHEDULE_KEY = "tick"
AT_ONCE = 5
STEPS = 3
# A schedule leaves out the firings that it is late for, and a worker of 0.1.0 can stall for 18 s as partitions move.
# A longer gap is a loss.
LONGEST_GAP_SECONDS = 25


@dataclass
class Job:
    kind: str
    formats: list[int]
    """Those of the process that submitted it, and of those that ran its steps."""
    not_before: int = 0
    millis: int = 0
    begun: int = 0
    tokens: list[str] = field(default_factory=list)


class Judge:
    def __init__(self):
        self.jobs = {}
        self.unfinished = set()
        self.faults = defaultdict(list)
        self.counts = Counter()
        self.items = Counter()
        self._lanes = defaultdict(deque)
        self._holders = {}
        self._limited = 0
        self._last_firing = None

    def read(self, records):
        for kind, *fields in records:
            getattr(self, f"_{kind}")(*fields)

    def conclude(self, audience):
        for name in sorted(self.unfinished):
            self.faults["lost"].append(f"{name} ({self.jobs[name].kind}) ended {len(self.jobs[name].tokens)} steps")
        for item in range(max(audience, max(self.items, default=0) + 1)):
            if item not in self.items:
                self.faults["lost"].append(f"campaign item {item}")

    def begun(self, kind):
        return sum(job.kind == kind and job.begun > 0 for job in self.jobs.values())

    def crossed(self):
        """By kind, the jobs that the new release ended, and that the old one had begun or, if delayed, submitted."""
        ended = (job for job in self.jobs.values() if len(job.tokens) == STEPS)
        return Counter(job.kind for job in ended if job.formats[job.kind != "delayed"] < job.formats[-1])

    def _sent(self, format, key, id, kind, at, millis):
        self.jobs[key, id] = Job(kind, [format], at + millis if kind == "delayed" else 0, millis)
        self.unfinished.add((key, id))
        if kind != "delayed":
            self._lanes[key].append(id)

    def _begin(self, format, key, id, index, given, at):
        if key == SCHEDULE_KEY and (key, id) not in self.jobs:
            self._fired(format, id)
        job, step = self.jobs[key, id], f"step {index} of {key} {id}"
        if index < job.begun:
            self.faults["repeated"].append(step)
            return
        if index != len(job.tokens) or given != (job.tokens[-1] if job.tokens else None):
            self.faults["wrong result"].append(f"{step} was given {given}, after {job.tokens}")
        if at < job.not_before:
            self.faults["early"].append(f"{step}, by {job.not_before - at} ms")
        if index == 0:
            self._take_key(job, key, id)
            job.not_before = at + job.millis if job.kind == "sleeping" else 0
        job.begun = index + 1
        job.formats.append(format)

    def _take_key(self, job, key, id):
        if holder := self._holders.get(key):
            self.faults["overlapping"].append(f"{key} {id} began beside {holder}")
        # A job that fails frees its key, and goes on from its second step when it is retried.
        self._holders[key] = None if job.kind == "dead" else id
        if job.kind not in ("delayed", "firing"):
            if (first := self._lanes[key][0]) != id:
                self.faults["reordered"].append(f"{key} {id} began before {first}")
            self._lanes[key].remove(id)
        self._limited += job.kind == "limited"
        if job.kind == "limited" and self._limited > AT_ONCE:
            self.faults["over the limit"].append(f"{key} {id} made {self._limited} at once")

    def _end(self, format, key, id, index, token):
        job = self.jobs[key, id]
        job.tokens[index:] = [token]
        self.counts[f"steps under format {format}"] += 1
        if index == STEPS - 1:
            self.unfinished.discard((key, id))
            self._holders[key] = None
            self._limited -= job.kind == "limited"
            self.counts["jobs"] += 1

    def _fired(self, format, id):
        due = datetime.fromisoformat(id.partition("@")[2]).timestamp()
        gap = 1 if self._last_firing is None else round(due - self._last_firing)
        if gap < 1 or gap > LONGEST_GAP_SECONDS:
            self.faults["reordered" if gap < 1 else "lost"].append(f"{id} came {gap} s after the firing before it")
        self._last_firing = due
        self.counts.update({f"firings under format {format}": 1, "firings left out": max(gap - 1, 0)})
        self.jobs[SCHEDULE_KEY, id] = Job("firing", [format])

    def _item(self, format, item):
        self.items[item] += 1
        self.counts[f"items under format {format}"] += 1
        if self.items[item] > 1:
            self.faults["repeated"].append(f"campaign item {item}")

    def _heard(self, format, key, id, result):
        self.counts[f"results for a client of format {format}"] += 1
        if [result] != self.jobs[key, id].tokens[STEPS - 1 :]:
            self.faults["wrong result"].append(f"the caller of {key} {id} got {result}")
