"""Drives a bare machine: what it sends itself comes back, and its runs report at random."""

from collections import deque
from itertools import count
from random import Random
from unittest.mock import patch

import orjson

from inturn.machine import QUARANTINE_SLOTS, Machine, Memory, Policy, Roster, State
from inturn.machine.events import read_event
from inturn.machine.state.histories import Histories
from inturn.machine.state.overflow import Entries
from inturn.partition.outbox import address
from inturn.wire import dead
from inturn.wire.envelope import KIND_HEADER, Delivery, Message, Outgoing, Properties
from inturn.wire.internal import INTERNAL_HEADERS, Finish, Renew, Report, Suspend, Wake, write_internal
from inturn.wire.journal import read_changes, write_changes
from inturn.wire.lots import read_from_lot
from inturn.wire.parts import split
from inturn.wire.permits import Limit, Need, PermitChange
from inturn.wire.times import Window
from inturn_topology import Names

NAMES = Names("app")
START = 1_800_000_000_000
KEYS = ("a", "b", "c", "naïve \N{SNOWMAN}", "with\0nul")


class Worker:
    id = "worker"
    lease = 30_000
    keeps_history = True

    def __init__(self):
        self.policies = {
            "racked": Policy(limits=(Limit("rack", 1, Window(5, 1_000), "n"),)),
            "placed": Policy(on="site-{n}"),
            "plain": Policy(),
            "limited": Policy(limits=(Limit("inturn.job.limited", 1), Limit("by_n", 2, by="n"))),
            "paced": Policy(limits=(Limit("paced", 1, Window(1, 3_000)),)),
            "careful": Policy(pause_on_failure=True, expires="1m", then="plain"),
        }
        self.roster = Roster(self.policies, ["site-1"])
        self.roster.update({}, is_certain=True)

    def rejection(self, job):
        return None if job.name in self.policies else "No such job."

    def activity_of(self, key, fence):
        return None


def through_json(changes, state=None):
    state = state or State()
    for line in read_changes(write_changes(list(changes))):
        state.apply(line)
    return state


def contents(value):
    """Everything in a state, read from its fields and not through its own snapshot, as JSON would give it."""
    if isinstance(value, State):
        return {name: contents(part) for name, part in vars(value).items() if hasattr(part, "snapshot")}
    if isinstance(value, Entries):
        return sorted([key, list(value.of(key))] for key in value.by_key)
    if hasattr(value, "snapshot") or isinstance(value, Histories):
        fields = {name: contents(each) for name, each in vars(value).items() if name not in _NOT_STATE}
        # Lanes keep their order inside a key. Which key comes first means nothing.
        return fields | {name: sorted(fields[name]) for name in _UNORDERED if name in fields}
    if hasattr(value, "__dataclass_fields__"):
        return {name: contents(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, set):
        return sorted(value)
    if isinstance(value, dict):
        return [[key, contents(each)] for key, each in value.items()]
    return [contents(each) for each in value] if isinstance(value, list | tuple | deque) else value


_NOT_STATE = (
    "_log",
    "_chunks",
    "_by_due",
    "_count_priority",
    "_unsaved",
    "dropped_ids",
    "overflowed",
    "_shared",
    "_saved",
    "_keep",
)
_UNORDERED = ("causes", "failed", "queues", "urgent", "_high", "low", "lots", "by_token", "usage", "holders")


class Lots:
    """An overflow queue. A lot is at hand one commit after it was asked for."""

    def __init__(self):
        self.stored, self.wanted, self.at_hand, self.unconfirmed = {}, [], set(), []

    def read(self, lot_id, place):
        if lot_id in self.at_hand:
            return read_from_lot(lambda start, end: self.stored[lot_id][start:end], place).job
        self.wanted.append(lot_id)
        return None

    def is_missing(self, lot_id):
        return False


class Driver:
    def __init__(self, seed=0, memory=2**32):
        self.random = Random(seed)
        self.now = START
        self.journal, self.in_flight, self.launches, self.replies = [], [], [], []
        self._seqs = count(1)
        self.memory, self.lots = Memory(memory, 1), Lots()
        self.take_over(State())

    def take_over(self, state):
        self.state, self.machine = state, Machine(state, Worker(), 0, 1, self.memory, self.lots)
        self.machine.take_over(self.now)
        self._unconfirmed, self.lots.unconfirmed = [], []
        self.commit()

    def receive(self, key, body, **properties):
        body = body if isinstance(body, bytes) else orjson.dumps(body)
        self.deliver(Message("", key, body, Properties(**properties)))

    def deliver(self, message):
        delivery = Delivery(1, False, message.key, message.body, message.properties)
        self.machine.handle(read_event(delivery, self.now), self.now)

    def commit(self):
        lots = self.lots
        while lots.unconfirmed:
            self.machine.lot_stored(lots.unconfirmed.pop(0))
        while lots.wanted:
            lots.at_hand.add(lots.wanted[-1])
            self.machine.lot_fetched(lots.wanted.pop())
        if self.machine.write_lots():
            lots.unconfirmed = self.machine.take(committed=True).lots
            lots.stored |= {lot.summary.lot_id: lot.content for lot in lots.unconfirmed}
        batch = self.machine.take()
        for lot_id in batch.dropped_lots:
            del lots.stored[lot_id]
        self.journal.append(write_changes(batch.changes))
        self.launches += batch.launches
        self.machine.committed(batch, 0.0)
        for seqno, outgoing in batch.sends:
            message = address(outgoing, NAMES, 1, 0)
            self._unconfirmed += [seqno] if seqno else []
            if outgoing.to in ("jobs", "control", "delay"):
                self.in_flight.append(message)
            elif outgoing.to == "reply":
                self.replies.append(message.body)
        return batch

    def start(self, slots):
        """As a worker's slots would, but with no turns."""
        scheduler = self.machine._scheduler

        def ready_here():
            self.machine.take_ready_flows(self.now)
            ready = filter(self.machine.is_ready, scheduler.ready.by_flow)
            return [flow for flow in ready if scheduler.placement.place_of(flow) == "here"]

        while slots and (ready := ready_here()):
            slots -= self.machine.start(min(ready, key=lambda flow: flow.rank), slots, self.now)

    def confirm(self):
        if self._unconfirmed:
            self.state.outbox.confirm(self._unconfirmed)
        self._unconfirmed = []

    def pass_time(self, millis):
        self.now += millis
        self.machine.tick(self.now)
        self.machine.sweep(self.now, self.now - START)

    def run_to_end(self, key, job_id, finish=None):
        self.receive(key, {"job": "plain", "id": job_id})
        self.start(1)
        launches = self.machine.take().launches
        for launch in launches:
            self.machine.handle_internal(key, Report(launch.fence, 1, finish=finish or Finish("succeeded")), self.now)
        return bool(launches)

    def replayed(self):
        state = State()
        for changes in read_changes(b"".join(self.journal)):
            state.apply(changes)
        return state

    def step(self):
        """One random thing happens, and is committed."""
        pick, rng = self.random.choice, self.random
        action = pick((self._submit, self._submit, self._ask, self._report, self._report, self._echo, self._rest))
        if rng.random() < 0.02:
            action = pick((self._carry, self._nearly_due))
        action(pick, rng)
        self.start(rng.randrange(3))
        self.machine.start_suspect(QUARANTINE_SLOTS, self.now)
        return self.commit()

    def _submit(self, pick, rng):
        with patch("inturn.wire.parts.PART_BYTES", 20 if rng.random() < 0.1 else 10_000):
            for part in split(self.submission()):
                self.deliver(part)

    def _ask(self, pick, rng):
        self.deliver(self.request())

    def _report(self, pick, rng):
        message = self.report()
        active = self.state.lanes.active.get(message.key)
        # Chance alone would hardly have such a job fail under a pause by hand.
        if active and active.job.name == "careful" and b"failed" in message.body and active.fence % 2:
            self.receive(message.key, {"op": "pause"})
        self.deliver(message)

    def _echo(self, pick, rng):
        for _ in range(min(len(self.in_flight), 4)):
            message = self.in_flight.pop(pick((0, 0, -1)))
            for _ in range(pick((1, 1, 1, 2))):
                self.deliver(message)

    def _carry(self, pick, rng):
        carried, message = self.state.resize_backlog, self.submission()
        carried.add(Outgoing.of("jobs", message.key, message.body), None)
        if pick((True, False)):
            self.machine.handle(read_event(carried.take("jobs"), self.now), self.now)

    def _nearly_due(self, pick, rng):
        self.receive(f"idle-{rng.randrange(3)}", {"job": "plain", "id": self._job_id(), "delay": "100ms"})
        self.pass_time(1)

    def _rest(self, pick, rng):
        self.confirm()
        if rng.random() < 0.05:
            self.machine.tick(self.now - 1_000)
        self.pass_time(pick((1, 600, 600, 9_000, 40_000, 700_000)))

    def submission(self):
        pick = self.random.choice
        fields = {
            "job": pick((*Worker().policies, "plain", "unknown")),
            "id": self._job_id(),
            "args": {"n": pick((1, 2))},
        }
        fields |= pick(({}, {}, {}, {"delay": 1}, {"delay": "1m"}, {"urgent": True}, {"expires": 5}))
        fields |= pick(({}, {}, {}, {"replace": True}, {"replace": True, "token": pick("xyz")}))
        fields |= pick(({}, {}, {"priority": pick(("low", "high"))}, {"tenant": pick("tu"), "meta": {"by": "ops"}}))
        headers = pick(({}, {}, {}, {dead.GENERATION: pick((1, 2)), dead.STEPS: '{"a#1":["done",1,"2"]}'}))
        return Message("", pick(KEYS), orjson.dumps(fields), self._reply_to()._replace(headers=headers))

    def request(self):
        pick = self.random.choice
        if pick((True, False, False)):
            key = f"vendor/{self.random.randrange(4)}"
            if pick((True, False, False, False)):
                return Message("", key, pick((b"text", b"\xff\x00")), Properties(headers={KIND_HEADER: "callback"}))
            expect = {"op": "expect", "timeout": 30, "many": pick((True, False))}
            fields = pick((expect, {"op": "withdraw"}, {"op": "deliver", "body": "x"}))
            return Message("", key, orjson.dumps(fields), Properties(None, pick("12"), "replies"))
        begun = [(key, active.job.id) for key, active in self.state.lanes.active.items()]
        diverged = [(key, job_id) for key, job_id in begun if self.state.lanes.active[key].diverged]
        key, job_id = pick([*begun, *diverged * 5, (pick(KEYS), self._job_id())])
        fields = pick(
            (
                {"op": pick(("cancel", "cancel", "result", "status")), "id": self._job_id()},
                {"op": pick(("cancel", "status")), "id": self._job_id()},
                {"op": "cancel", "id": job_id, "force": pick((True, False, False))},
                {"op": "retry", "id": job_id, "accept": pick((True, False)), "mismatch": pick((None, "m1", "m2"))},
                {"op": "retry", "id": job_id, "accept": True},
                {"op": "status", "history": True},
                {"op": pick(("pause", "resume", "resume", "resume"))},
                {"op": pick(("pause_app", "resume_app", "resume_app", "resume_app"))},
                {"op": pick(("stats", "find", "limits"))},
                {"op": "cancel_where", "args": {"n": 2}, "job": pick((None, "plain")), "dry_run": pick((True, False))},
                {"op": "signal", "name": pick("xy"), "value": [1.5]},
                {"op": "signal", "id": job_id, "name": pick("xy"), "token": pick((None, "t"))},
            )
        )
        key = key if "force" in fields or "accept" in fields else pick(KEYS)
        return Message("", key, orjson.dumps(fields), self._reply_to())

    def report(self):
        pick = self.random.choice
        running = [(key, active.fence) for key, active in self.state.lanes.active.items() if active.fence]
        key, fence = pick(running or [("a", 1)])
        wait = Suspend(pick(("waiting", "retrying", "queued")), "why", self.now + 500, pick(((), ("x",))))
        wait.fence = pick((0, fence))
        diverged = Suspend("retrying", "why", self.now + 60_000, (pick(("m1", "m2")),), error="Diverged", diverged=True)
        kept = [(key, each.wait.fence) for key, each in self.state.lanes.active.items() if each.wait]
        if kept and self.random.random() < 0.1:
            key, fence = pick(kept)
            return Message("", key, write_internal(Wake(fence)), Properties(headers=INTERNAL_HEADERS))
        details = pick(
            (
                {"records": {f"step#{pick('123')}": (pick(("open", "done")), self.now, "1", [1, {"a": "b"}])}},
                {"suspend": diverged},
                {"finish": Finish("failed", error="oh", resume='{"a#1":["done",1,"2",[1]]}')},
                {"records": {f"step#{pick('123')}": ("done", self.now, '"é"')}, "hold": pick((0, 100))},
                {"forget": ["step#1", "x"], "memo": pick(('{"n":1}', "null")), "cleared": True},
                {"suspend": wait},
                {"values": {pick("vw"): (pick(('{"value":1}', None)), pick((None, self.now + 5_000)))}},
                {"records": {"submit#1": ("children", self.now, {"name": "n", "jobs": [["a", "j1", True]]}, [1, 2])}},
                {"permits": self._permit_changes(), "suspend": pick((None, wait))},
                {"finish": Finish("succeeded", "[1]")},
                {"finish": Finish("failed", error="oh", traceback="here", failed_step="step#1")},
                None,
            )
        )
        message = Report(fence, next(self._seqs), **details) if details else Renew("worker", [(key, fence, "step")])
        return Message("", key, write_internal(message), Properties(headers=INTERNAL_HEADERS))

    def _permit_changes(self):
        pick = self.random.choice
        needs = (Need("step", pick("xy"), 1, 0), Need("step", "", 2, 5_000))[: pick((1, 2))]
        actions = ("ask", "ask", "ask", "spend", "release", "await", "slow")
        return [PermitChange(pick(actions), pick("st"), pick("12"), needs, pick((True, False)), 900) for _ in range(3)]

    def _job_id(self):
        return f"j{len(self.journal) // 40 + self.random.randrange(4)}"

    def _reply_to(self):
        return self.random.choice((Properties(), Properties(None, self.random.choice("12"), "replies")))
