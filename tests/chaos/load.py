"""What the users do while the faults come: submit jobs, answer callbacks and run campaigns."""

import asyncio
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from inturn import BrokerUnavailable, JobNotFound, NoWorker, Refused, ResultTimeout
from inturn.wire.status import FINAL_STATES
from tests.chaos import limited, plans
from tests.chaos.records import now
from tests.replay import steps as generated
from tests.replay.judge import CancelAsked, to_json
from tests.replay.programs import draw_deterministic

DELAYED_SHARE = 0.02
CLIENT_WAITS_SHARE = 0.002
RESEND_AFTER_SECONDS = 540


async def insist(call):
    """Do as the errors advise: send the same thing again."""
    while True:
        try:
            return await call()
        except (BrokerUnavailable, NoWorker, ResultTimeout):
            await asyncio.sleep(0.1)


class Load:
    def __init__(self, client, record, spawn, seed, keys, longest_delay):
        self.submitted = 0
        self._seed = seed
        self._client = client
        self._record = record
        self._spawn = spawn
        self._keys = keys
        self._longest_delay = longest_delay
        self._chance = random.Random(f"{seed} load")
        self._labels = random.Random(f"{seed} labels")
        self._jobs = self._invent_jobs()
        self._items = 0

    async def submit(self, count):
        """One list at a time, so that the order in the records is the order that was promised."""
        jobs, started = [], now()
        for number in range(self.submitted, self.submitted + count):
            key, plan, delay = next(self._jobs)
            jobs.append((key, str(number), plan, None if delay is None else started + delay))
        self._record("sent", jobs)
        submissions = [
            {"job": "work", "key": key, "id": job_id, "args": {"plan": plan}}
            | ({"at": _moment(due)} if due else {})
            # Neither may change the order within a key.
            | {"priority": self._labels.choice((None, None, "low", "high")), "tenant": self._labels.choice("abc")}
            for key, job_id, plan, due in jobs
        ]
        await insist(lambda: self._client.submit_many(submissions))
        self._record("confirmed", count)
        self.submitted += count
        for key, job_id, plan, _ in jobs:
            if int(job_id) % plans.GENERATED_EVERY == 0:
                self._start_generated(f"g{job_id}")
            if int(job_id) % limited.EVERY == 0:
                self._record("limited_sent", limited_key := limited.KEY + job_id)
                self._spawn(self._follow_limited(limited_key, int(job_id) // limited.EVERY))
            if plans.AFTER_CALLBACK in plan:
                self._spawn(self._call_back_until_read(key, job_id))
            elif int(job_id) % round(1 / CLIENT_WAITS_SHARE) == 0:
                self._spawn(self._wait_in_client(f"client-{job_id}"))

    async def campaign(self, size):
        """Start one, and return when it has ended."""
        start, stop = self._items, self._items + size
        self._items = stop
        campaign = self._client.campaign("greet")
        # Refused means that a try which timed out has started it after all.
        with suppress(Refused):
            await insist(lambda: campaign.run({"start": start, "stop": stop}))
        self._record("campaign", start, stop)
        status = await insist(campaign.wait)
        self._record("campaign_ended", size, status.model_dump(mode="json"))

    async def make_mistake(self, kind, number):
        """Returns when its job, and the one behind it, have ended."""
        submit = partial(self._client.submit, key=f"{plans.MISTAKE_KEY}{number}")
        self._record("fault", kind, now())
        mistake = await insist(lambda: submit("mistake", id="mistake", args={"kind": kind}))
        behind = await insist(lambda: submit("after_a_mistake", id="behind"))
        outcome = await insist(mistake.outcome)
        self._record("mistake_ended", kind, outcome.state, outcome.error)
        await insist(behind.outcome)

    def _invent_jobs(self):
        chance, mix, weights = self._chance, list(plans.MIX), list(plans.MIX.values())
        while True:
            if chance.random() < 3 * DELAYED_SHARE:
                delay = int(1000 * self._longest_delay * chance.random() ** 2)
                yield f"delayed-{chance.randrange(self._keys // 10)}", "qq", delay
            # Several in a row for one key, since neighbours are the likeliest to change places.
            key = f"device-{chance.randrange(self._keys)}"
            for plan in chance.choices(mix, weights, k=chance.randint(1, 5)):
                yield key, plan, None

    def _start_generated(self, job_id):
        chance = random.Random(f"{self._seed} {job_id}")
        program = draw_deterministic(chance)
        self._record("generated", job_id, program.seed)
        self._spawn(self._follow_generated(job_id, program, chance))

    async def _follow_generated(self, job_id, program, chance):
        client, key = self._client, plans.GENERATED_KEY + job_id
        job = await insist(lambda: client.submit(generated.JOB, key=key, id=job_id, args={"seed": program.seed}))
        for name in program.callbacks:
            await asyncio.sleep(chance.uniform(0, 10 * plans.GENERATED_UNIT))
            await insist(partial(generated.answer, client, job_id, name))
        if chance.random() < 0.25:
            await asyncio.sleep(chance.uniform(0, 10 * plans.GENERATED_UNIT))
            self._record("trail", job_id, to_json(CancelAsked()))
            await insist(job.cancel)
        outcome = await insist(job.outcome)
        self._record("generated_ended", job_id, outcome.state, outcome.result, outcome.error)

    async def _follow_limited(self, key, number):
        args = {"key": key, "rack": number % limited.RACKS, "site": limited.SITES[number % len(limited.SITES)]}
        job = await insist(lambda: self._client.submit("limited", key=key, id="1", args=args))
        await insist(job.outcome)
        self._record("limited_ended", key)

    async def _call_back(self, serial):
        # Some come before the wait, and some after.
        await asyncio.sleep(random.Random(serial).random())
        body = f"answer to {serial}"
        self._record("delivered", serial, body)
        await insist(lambda: self._client.deliver("vendor", serial, body))

    async def _call_back_until_read(self, key, job_id):
        """An early callback is kept for ten minutes, and on a crowded machine its job can start later than that."""
        await self._call_back(job_id)
        await asyncio.sleep(RESEND_AFTER_SECONDS)
        with suppress(JobNotFound):
            while (await insist(self._client.job(key, job_id).status)).state not in FINAL_STATES:
                await self._call_back(job_id)
                await asyncio.sleep(20)

    async def _wait_in_client(self, serial):
        self._record("awaited", serial)
        async with self._client.expect("vendor", serial=serial, timeout="1h") as ticket:
            await self._call_back(serial)
            self._record("heard", serial, (await ticket).text)


def _moment(millis):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=millis)
