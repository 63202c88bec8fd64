"""Judges an experiment from its records alone. It imports nothing of inturn and never asks the service.

Written by the submitter:
    sent JOBS             [key, id, plan, due] each, in the order they go out; due is null unless delayed
    confirmed COUNT       the broker has the next so many of them
    delivered SERIAL BODY a callback is going out
    awaited SERIAL        a client waits for that callback
    campaign START STOP   a campaign over these items was accepted
    campaign_ended SIZE STATUS
    generated ID SEED     a generated job is going out
    generated_ended ID STATE RESULT ERROR
    mistake_ended KIND STATE ERROR
Written by steps:
    mistake_runs KEY      a thread that hangs is still there
    mistake_followed KEY  the job behind a mistake has begun
    trail ID EVENT        of a generated job, for the judge in tests/replay
    begin KEY ID INDEX TOKEN GIVEN FENCE TIME   GIVEN is the token that the step before it returned.
                          A token is "WORKER-RUNNER.SERIAL", with the ids of both processes
    end KEY TOKEN FINISHED TIME
    heard SERIAL BODY
    item NUMBER
Written by the harness:
    killing WORKER-RUNNER that runner is still alive
    dead KEY ID REASON    found in the dead queue
    fault KIND TIME
    crashed WHAT
Those of jobs under limits are in limited.py.
"""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from tests.chaos import limited, plans
from tests.replay.judge import faults, from_json
from tests.replay.programs import generate

VIOLATIONS = (
    "lost",
    "reordered",
    "overlapping",
    "recorded step run again",
    "at-most-once step run again",
    "step skipped",
    "fence went back",
    "early",
    "fired twice",
    "callback lost or wrong",
    "campaign item missed",
    "campaign miscounted or failed",
    "generated job wrong",
    "limit exceeded",
    "on the wrong worker",
    "failed",
    "worker crashed",
)
_KILLED_TOO_OFTEN = re.compile(r"Its worker vanished 5 times in a row")


@dataclass(slots=True)
class Job:
    plan: str
    position: int | None
    """Its place among its key's jobs. Delayed jobs and firings have none."""
    due: int | None = None
    confirmed: bool = False
    index: int = -1
    """The furthest step that has begun."""
    token: str | None = None
    """Of that step's last execution, and the time at which it finished, if it did."""
    finished_at: int | None = None


@dataclass(slots=True)
class Key:
    jobs: dict[str, Job] = field(default_factory=dict)
    positions: int = 0
    furthest: int = -1
    current: Job | None = None
    fence: int = 0
    token: str | None = None
    """Of the step that began last."""


class Checker:
    def __init__(self):
        self.violations = defaultdict(list)
        self.counts = Counter()
        self.faults = Counter()
        self.killed_too_often = set()
        self._keys = defaultdict(Key)
        self._unconfirmed = deque()
        self._unfinished = {}
        self._open = {}
        self._delivered = {}
        self._unheard = set()
        self._items_due = set()
        self._items_seen = set()
        self._generated = {}
        self._trails = defaultdict(list)
        self._endings = {}
        self._mistakes_followed = set()
        self._limits, self._limited_due = limited.Judge(self._report), set()

    @property
    def unfinished(self):
        return len(self._unfinished)

    @property
    def outstanding(self):
        generated = len(self._generated) - len(self._endings)
        return len(self._unfinished) + len(self._unheard) + len(self._items_due) + generated + len(self._limited_due)

    def take(self, records):
        for kind, *fields in records:
            getattr(self, f"_on_{kind}")(*fields)

    def conclude(self):
        """Nothing more will happen, so what is outstanding is lost."""
        for (key, job_id), job in self._unfinished.items():
            if job.confirmed:
                self._report("lost", f"{key} job {job_id} ({job.plan}) began {job.index + 1} of its steps")
        for serial in sorted(self._unheard):
            self._report("callback lost or wrong", f"the wait for {serial} was never answered")
        for name in sorted(self._limited_due):
            self._report("lost", f"the job of {name} never ended")
        for item in sorted(self._items_due):
            self._report("campaign item missed", f"item {item}")
        for job_id, seed in self._generated.items():
            if job_id not in self._endings:
                self._report("lost", f"the generated job {job_id} (program {seed}) never ended, or diverged")
            for fault in faults(generate(seed), self._trails[job_id], *self._endings.get(job_id, ())):
                self._report("generated job wrong", f"{job_id} (program {seed}): {fault}")
        return self

    def _report(self, kind, detail):
        assert kind in VIOLATIONS
        self.violations[kind].append(detail)

    def _on_sent(self, jobs):
        for name, job_id, plan, due in jobs:
            key = self._keys[name]
            job = key.jobs[job_id] = self._unfinished[name, job_id] = Job(plan, None if due else key.positions, due)
            key.positions += 1
            self._unconfirmed.append(job)

    def _on_confirmed(self, count):
        self.counts["jobs confirmed"] += count
        for _ in range(count):
            self._unconfirmed.popleft().confirmed = True

    def _on_begin(self, name, job_id, index, token, given, fence, time):
        key, where = self._keys[name], f"{name} job {job_id} step {index} (token {token})"
        if name == plans.SCHEDULE_KEY and job_id not in key.jobs:
            key.jobs[job_id] = Job(plans.FIRING, None)
            self.counts["schedule firings"] += 1
        job = key.jobs[job_id]
        self.counts["steps"] += 1
        self._check_order(key, job, where)
        self._check_progress(job, index, given, where, is_firing=name == plans.SCHEDULE_KEY)
        self._check_time(job, index, time, where)
        if fence < key.fence or (fence == key.fence and _pid_of(token) != _pid_of(key.token)):
            self._report("fence went back", f"{where} has {fence} after {key.fence}")
        key.current, key.fence, key.token = job, fence, token
        job.index, job.token, job.finished_at = index, token, None
        self._open[token] = name, job_id

    def _check_order(self, key, job, where):
        if job is key.current:
            return
        if job.position is not None:
            if job.position < key.furthest:
                self._report("reordered", f"{where} began after a later job of its key")
            key.furthest = max(key.furthest, job.position)
        elif job.index >= 0:
            self._report("reordered", f"{where} began again after another job of its key")

    def _check_progress(self, job, index, given, where, is_firing):
        # A step begins only once the step before it is recorded, so going back repeats a recorded one.
        if index < job.index:
            kind = "fired twice" if is_firing else "recorded step run again"
            self._report(kind, f"{where} began after step {job.index}")
        elif index == job.index:
            if job.plan[index] == plans.AT_MOST_ONCE:
                self._report("at-most-once step run again", where)
            elif job.plan[index] != plans.FAILS_ONCE:
                self.counts["interrupted steps run again"] += 1
        elif index and job.plan[index - 1] == plans.AT_MOST_ONCE and given is None:
            self.counts["at-most-once steps given up"] += 1
        elif index > job.index + 1:
            self._report("step skipped", f"{where} began after step {job.index}")
        elif index and given != job.token:
            self._report("recorded step run again", f"{where} was given {given}, but {job.token} ran after that")

    def _check_time(self, job, index, time, where):
        earliest = job.due or 0
        if job.plan[index] == plans.AFTER_SLEEP and index > job.index and job.finished_at:
            earliest = job.finished_at + plans.SLEEP_MS
        if time < earliest:
            self._report("early", f"{where} began {earliest - time} ms early")

    def _on_end(self, name, token, finished, time):
        _, job_id = self._open.pop(token)
        self._check_alone(name, job_id, token)
        job = self._keys[name].jobs[job_id]
        if finished and job.token == token:
            job.finished_at = time
            if job.index == len(job.plan) - 1 and self._unfinished.pop((name, job_id), None):
                self.counts["jobs finished"] += 1
                self.counts["delayed jobs"] += job.due is not None

    def _on_killing(self, pid):
        for token, (name, job_id) in self._open.items():
            if _pid_of(token) == pid:
                self._check_alone(name, job_id, token)
                self.counts["steps killed"] += 1

    def _check_alone(self, name, job_id, token):
        if (latest := self._keys[name].token) != token:
            self._report("overlapping", f"{name} job {job_id} (token {token}) still ran when {latest} began")

    def _on_delivered(self, serial, body):
        self.counts["callbacks"] += serial not in self._delivered
        self._delivered[serial] = body

    def _on_awaited(self, serial):
        self._unheard.add(serial)

    def _on_heard(self, serial, body):
        self._unheard.discard(serial)
        if body != self._delivered.get(serial):
            self._report("callback lost or wrong", f"the wait for {serial} got {body!r}")

    def _on_campaign(self, start, stop):
        self._items_due |= set(range(start, stop)) - self._items_seen
        self.counts["campaigns"] += 1

    def _on_campaign_ended(self, size, status):
        if (status["state"], status["sent"]) != ("succeeded", size):
            self._report("campaign miscounted or failed", f"over {size} items it ended as {status}")

    def _on_item(self, item):
        self.counts["campaign items repeated" if item in self._items_seen else "campaign items"] += 1
        self._items_seen.add(item)
        self._items_due.discard(item)

    def _on_generated(self, job_id, seed):
        self._generated[job_id] = seed

    def _on_trail(self, job_id, event):
        self._trails[job_id].append(from_json(event))

    def _on_generated_ended(self, job_id, state, result, error):
        self._endings[job_id] = () if _KILLED_TOO_OFTEN.match(error or "") else (state, result, error)
        self.counts["generated jobs"] += 1

    def _on_limited_sent(self, name):
        self._limited_due.add(name)

    def _on_limited(self, *fields):
        self.counts["limited steps"] += 1
        self._limits.began(*fields)

    def _on_unlimited(self, token):
        self._limits.ended(token)

    def _on_limited_ended(self, name):
        self._limited_due.remove(name)

    def _on_dead(self, name, job_id, reason):
        if name.startswith((plans.GENERATED_KEY, plans.MISTAKE_KEY)):
            return
        self._unfinished.pop((name, job_id), None)
        if _KILLED_TOO_OFTEN.match(reason):
            self.killed_too_often.add((name, job_id))
        else:
            self._report("failed", f"{name} job {job_id}: {reason}")

    def _on_mistake_runs(self, name):
        if name in self._mistakes_followed:
            self._report("overlapping", f"the thread of {name} still ran when the next job began")

    def _on_mistake_followed(self, name):
        self._mistakes_followed.add(name)

    def _on_mistake_ended(self, kind, state, error):
        expected = "failed" if kind in plans.FAILING_MISTAKES else "succeeded"
        if state != expected and not _KILLED_TOO_OFTEN.match(error or ""):
            self._report("failed", f"the job that was to {kind} ended as {state}: {error}")

    def _on_fault(self, kind, _time):
        self.faults[kind] += 1

    def _on_crashed(self, what):
        self._report("worker crashed", what)

    def _on_torn(self):
        self.counts["records torn by a kill"] += 1


def _pid_of(token):
    return token and token.partition(".")[0]
