"""Runs a batch of generated jobs in one TestApp, through crashes, handovers and cancels."""

import asyncio
import random
import re
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import inturn
from inturn import App, NoWorker
from inturn.testing import TestApp
from inturn.wire.status import FINAL_STATES
from tests.replay import steps
from tests.replay.judge import Began, CancelAsked, CancelConfirmed, faults
from tests.replay.programs import BATCH, generate

START = datetime(2030, 1, 7, tzinfo=UTC)
# Jobs start in the first half of this many seconds, and faults come all through.
STORM = 16
# A fifth in a row would fail a job, by design.
MOST_CRASHES = 4
_CALM = (30, 60, 120, 600, 3600)


class Action(NamedTuple):
    """What a client does to a job: "submit", "cancel", or deliver the callback of that name."""

    at: float
    seed: int
    what: str


class Fault(NamedTuple):
    at: float
    kind: str
    detail: object = None


@dataclass
class Verdict:
    seed: int
    faults: list[str]
    stop: str | None
    """The error with which it diverged."""
    ending: str = ""
    trail: list = field(default_factory=list)

    @property
    def word(self):
        return "wrong" if self.faults else "stopped" if self.stop else "right"

    @property
    def is_acceptable(self):
        return not self.faults and not (self.stop and generate(self.seed).is_deterministic)

    def __str__(self):
        why = "; ".join([*self.faults[:3], *filter(None, [self.stop])])
        return f"seed {self.seed} ({generate(self.seed).kind}) is {self.word}{why and ': '}{why}"


def batches_of(first, count):
    return range(first // BATCH, (first + count - 1) // BATCH + 1)


class Batch:
    def __init__(self, number, most_crashes=MOST_CRASHES):
        chance = random.Random(f"batch {number}")
        self.number, self.seeds = number, range(number * BATCH, (number + 1) * BATCH)
        self.max_waiting = chance.choice((None, None, 0, 0, 5))
        self.faults = sorted(_plan_faults(chance, most_crashes), key=lambda fault: fault.at)
        self.actions = [action for seed in self.seeds for action in _plan_actions(chance, seed)]
        """Those still to do."""
        self.trails = defaultdict(list)
        self.stops = {}
        self.app = App("replay", partitions=1)
        steps.add_to(self.app, lambda job_id, event: self.trails[int(job_id)].append(event))

    def run(self):
        with self.open() as test:
            self.storm(test, self.faults)
            return self.judge(test)

    @contextmanager
    def open(self, now=START, prepare=lambda test: None):
        options = {} if self.max_waiting is None else {"max_waiting": self.max_waiting}
        test = TestApp(self.app, now=now, **options)
        prepare(test)
        try:
            self._meet(test.__enter__)
            self._clients = self._insist(lambda: test.wait(self._start_clients(test)))
            yield test
        finally:
            try:
                self._meet(partial(test.__exit__, None))
            except AssertionError as error:
                # No job was left to run the step that a crash waited for.
                if "never came" not in str(error):
                    raise

    def storm(self, test, planned):
        for at, kind, detail in planned:
            self.advance_to(test, at)
            if kind == "crash":
                self._meet(partial(test.crash, down_for=detail))
            elif kind == "deploy":
                self._meet(test.deploy)
            else:
                getattr(test, kind)(f"generated_{detail}")

    def advance_to(self, test, seconds):
        moment = START + timedelta(seconds=seconds)
        while test.now < moment:
            self._meet(partial(test.advance_to, moment))

    def judge(self, test):
        statuses, waiting = {}, list(self.seeds)
        for seconds in _CALM:
            self.advance_to(test, (test.now - START).total_seconds() + seconds)
            statuses |= self._insist(lambda seeds=waiting: test.wait(_statuses(test.client, seeds)))
            waiting = [seed for seed in waiting if statuses[seed].state not in FINAL_STATES]
            if all(_has_diverged(statuses[seed]) for seed in waiting):
                break
        for client in self._clients:
            client.result()
        return [self._verdict(seed, statuses[seed]) for seed in self.seeds]

    def _verdict(self, seed, status):
        program, trail, stop = generate(seed), list(self.trails[seed]), self.stops.get(seed)
        if _has_diverged(status):
            found, stop = faults(program, trail), status.error
        else:
            found = faults(program, trail, status.state, status.result, status.error or status.reason)
        return Verdict(seed, found, stop, f"{status.state}: {status.error or status.result}", trail)

    def _meet(self, call):
        """Note a stop and go on, as the other jobs do. Returns the call's result in a list, if it got that far."""
        try:
            return [call()]
        except inturn.Diverged as error:
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
            if not (named := re.findall(r"seed-(\d+)", text)):
                raise
            for seed in named:
                self.stops.setdefault(int(seed), text)
            return []

    def _insist(self, call):
        for _ in range(10 * BATCH):
            if result := self._meet(call):
                return result[0]
        raise AssertionError(f"Every call of batch {self.number} raises Diverged.")

    async def _start_clients(self, test):
        by_seed = defaultdict(list)
        for action in self.actions:
            by_seed[action.seed].append(action)
        return [asyncio.create_task(self._act(test, actions)) for actions in by_seed.values()]

    async def _act(self, test, actions):
        for action in actions:
            await asyncio.sleep(action.at - (test.now - START).total_seconds())
            while action in self.actions:
                try:
                    await self._send(test, action.seed, action.what)
                except NoWorker:
                    continue
                if action in self.actions:
                    self.actions.remove(action)

    async def _send(self, test, seed, what):
        if what == "submit":
            await test.client.submit(steps.JOB, key=f"seed-{seed}", id=seed, args={"seed": seed})
        elif what == "cancel":
            self.trails[seed].append(CancelAsked())
            await test.client.job(f"seed-{seed}", seed).cancel()
            self.trails[seed].append(CancelConfirmed(test.now.timestamp()))
        else:
            await steps.answer(test.client, seed, what)

    def story(self, verdict):
        """The program, and all that happened to it."""
        lines = [generate(verdict.seed).source, f"max_waiting={self.max_waiting}"]
        lines += [f"{at:8.3f}  planned: {kind} {'' if detail is None else detail}" for at, kind, detail in self.faults]
        lines.append("")
        for event in verdict.trail:
            at = f"{event.at - START.timestamp():8.3f}" if hasattr(event, "at") else " " * 8
            if type(event) is Began:
                lines.append(f"{at}  {event.token} {event.step}, key {event.idempotency_key[:6]}, after {event.facts}")
            else:
                lines.append(f"{at}  {type(event).__name__} {getattr(event, 'token', '')}")
        return "\n".join([*lines, "", verdict.ending, *verdict.faults[3:], str(verdict)])


def _moment(chance, latest):
    """Often a whole second, when steps and sleeps end too."""
    return chance.randrange(latest) + chance.choice((0, 0, 0.001, 0.5))


def _plan_faults(chance, most_crashes):
    for _ in range(chance.choice((0, 2, most_crashes, most_crashes, most_crashes, most_crashes))):
        kind = chance.choice(("crash", "crash", "crash_in", "crash_after"))
        detail = chance.choice((0, 0, 0, 1, 2.5, 7) if kind == "crash" else steps.STEPS)
        yield Fault(1 + _moment(chance, STORM), kind, detail)
    for _ in range(chance.choice((0, 1, 2, 3))):
        yield Fault(1 + _moment(chance, STORM), "deploy")


def _plan_actions(chance, seed):
    start = chance.randrange(STORM // 2)
    later = [name for name in generate(seed).callbacks if chance.random() < 0.8]
    later += ["cancel"] * (chance.random() < 0.25)
    return [Action(start, seed, "submit"), *sorted(Action(start + _moment(chance, 10), seed, what) for what in later)]


async def _statuses(client, seeds):
    statuses = await asyncio.gather(*(client.job(f"seed-{seed}", seed).status() for seed in seeds))
    return dict(zip(seeds, statuses, strict=True))


def _has_diverged(status):
    return status.state == "retrying" and (status.error or "").startswith("Diverged")
