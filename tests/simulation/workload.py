"""What the clients do."""

import asyncio

from tests.replay import steps as generated
from tests.replay.judge import CancelAsked
from tests.replay.programs import draw_deterministic, generate
from tests.simulation import limited, recurring, workflows
from tests.simulation.ledger import Order

JOBS = ("plain", "plain", "stepped", "stepped", "sleepy", "forked", "once", "guarded", "limited", "asking", "failing")
JOBS += (generated.JOB, *limited.JOBS)


class Workload:
    def __init__(self, client, ledger, random, seconds, lease):
        self._client, self._ledger, self._random = client, ledger, random
        self._seconds, self._lease = seconds, lease
        # Some runs lean on one kind of job, to crowd the code behind it.
        self._jobs = JOBS + (random.choice(JOBS),) * random.choice((0, 10))
        self._delays = random.choice(((0.3, 2), (0.3, 2), (0.3, 2, 17)))

    async def run(self, campaigns):
        async with asyncio.TaskGroup() as self._tasks:
            for number in range(self._random.choice((1, 2, 4, 5, 7))):
                self._tasks.create_task(self._use_key(f"device-{number}"))
            self._tasks.create_task(self._wait_for_callback())
            if self._random.random() < 0.3:
                self._tasks.create_task(workflows.use(self._client, self._ledger, self._random))
            if campaigns:
                self._tasks.create_task(self._run_campaign(self._random.choice(campaigns)))
                self._tasks.create_task(recurring.keep_a_schedule(self._client, self._ledger, self._random))

    async def _run_campaign(self, name):
        # Until a worker has announced it, no campaign is known.
        while not await self._client.campaigns():
            await asyncio.sleep(1)
        await asyncio.sleep(self._random.uniform(0, self._seconds / 2))
        campaign = self._client.campaign(name)
        instances = self._random.choice(([None], [None, "other"]))
        await asyncio.gather(*(campaign.run(instance=each) for each in instances))
        self._ledger.campaigns += [await campaign.wait(instance=each) for each in instances]

    async def _use_key(self, key):
        random = self._random
        for _ in range(3):
            await asyncio.sleep(random.uniform(0, self._seconds / 3))
            orders = [self._order(key) for _ in range(random.randint(1, 3))]
            fields = [self._fields(order) for order in orders]
            await self._client.submit_many(fields)
            for order in orders:
                order.confirmed = True
                self._tasks.create_task(self._follow(order))
            if random.random() < 0.2:
                self._tasks.create_task(self._submit_again(fields))

    def _order(self, key):
        random, orders = self._random, self._ledger.orders
        seconds = random.choice((0.01, 0.05, 0.2, 0.2, 0.6, 0.6, self._lease * 1.5))
        order = Order(key, f"j{len(orders)}", random.choice(self._jobs), {"seconds": seconds})
        order.args |= limited.arguments(order.job, random)
        if order.job == generated.JOB:
            order.args = {"seed": draw_deterministic(random, lambda program: not program.follows_addresses).seed}
        if random.random() < 0.15:
            order.delay = random.choice(self._delays)
            order.not_before = self._client.clock() + round(order.delay * 1000)
        else:
            order.urgent = random.random() < 0.05
        orders.append(order)
        return order

    def _fields(self, order):
        fields = {name: getattr(order, name) for name in ("key", "id", "job", "args", "delay", "urgent")}
        pick = self._random.choice
        return fields | {"priority": pick((None, None, "low", "high")), "tenant": pick((None, None, "a", "b"))}

    async def _submit_again(self, fields):
        await asyncio.sleep(self._random.uniform(0, 3))
        await self._client.submit_many(fields)

    async def _follow(self, order):
        handle = self._client.job(order.key, order.id)
        if order.job == "asking":
            self._tasks.create_task(self._call_back(order.id))
        cancel_share = 0.6 if order.job == "guarded" else 0.05
        if order.job == generated.JOB:
            program = generate(order.args["seed"])
            for name in program.callbacks:
                self._tasks.create_task(self._answer(order.id, name))
            # A TaskGroup cancels its tasks in an order that no seed fixes.
            cancel_share = 0 if "group" in program.shapes else 0.3
        if self._random.random() < cancel_share:
            await asyncio.sleep(self._random.uniform(0, 2))
            order.cancel_asked = True
            self._ledger.trails[order.id].append(CancelAsked())
            status = await handle.cancel()
            order.cancelled_asleep = status.cancelling and status.reason == "sleeping"
        order.outcome = await handle.outcome()

    async def _answer(self, job_id, name):
        await asyncio.sleep(self._random.uniform(0, 3))
        await generated.answer(self._client, job_id, name)

    async def _call_back(self, serial):
        await asyncio.sleep(self._random.uniform(0, 3))
        for body in ("first", "second"):
            await self._client.deliver("vendor", serial, body)

    async def _wait_for_callback(self):
        self._tasks.create_task(self._call_back("client"))
        await asyncio.sleep(self._random.uniform(0, 3))
        async with self._client.expect("vendor", serial="client", timeout="1h") as ticket:
            self._ledger.callbacks.append((await ticket).text)
