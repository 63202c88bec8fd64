"""The faults, and the seeded order in which they come. Each undoes itself before it returns."""

import asyncio
import random
from contextlib import asynccontextmanager

from tests.chaos.records import now

# How many of each in 500 faults. Cheap ones come often and overlap.
OF_A_HOST = {
    "kill": 55,
    "deploy": 45,
    "kill_during_deploy": 8,
    "runner_kill": 25,
    "freeze": 90,
    "engine_freeze": 4,
    "drop": 80,
    "stall": 50,
    "lose_replies": 30,
    "cut_off": 6,
    "client_drop": 35,
    "client_lose_replies": 31,
}
# Jobs that are submitted beside the load. See mistakes.py.
OF_A_JOB = {
    "keep_the_gil": 4,
    "block_the_loop": 4,
    "hang_a_thread": 5,
    "leak": 3,
    "end_a_pool": 5,
    "exit_in_a_task": 5,
    "run_out_of_threads": 5,
}
# These come one at a time, evenly spread.
OF_THE_BROKER = {
    1: {"memory_alarm": 3, "disk_alarm": 2, "broker_kill": 4, "broker_restart": 1},
    3: {"memory_alarm": 2, "disk_alarm": 2, "node_kill": 4, "node_restart": 1, "broker_kill": 1},
}
KINDS = list(OF_A_HOST | OF_A_JOB | OF_THE_BROKER[1] | OF_THE_BROKER[3])


def schedule(count, nodes, seed, only=()):
    """The kinds of so many faults, in order. If the count allows, each kind comes at least once."""
    chance = random.Random(f"{seed} faults")
    weights = {kind: n for kind, n in (OF_A_HOST | OF_A_JOB | OF_THE_BROKER[nodes]).items() if not only or kind in only}
    if not weights:
        raise ValueError(f"None of these faults applies to a broker of {nodes} node(s).")
    total = sum(weights.values())
    # The k-th fault of a kind ranks by k / weight, which keeps any first part of the list in proportion.
    ranked = sorted((k / n, -n, kind) for kind, n in weights.items() for k in range(count * n // total + 1))
    kinds = [kind for _, _, kind in ranked[:count]]
    chance.shuffle(kinds)
    cheap, costly = [k for k in kinds if k not in OF_THE_BROKER[nodes]], [k for k in kinds if k in OF_THE_BROKER[nodes]]
    for number, kind in enumerate(costly):
        cheap.insert(int((number + 0.5) * count / len(costly)), kind)
    return cheap


class Faults:
    def __init__(self, workers, client_network, nodes, lease, record):
        self._workers = workers
        self._client = client_network
        self._nodes = nodes
        self._lease = lease
        self._record = record
        self._client_lock, self._broker_lock = asyncio.Lock(), asyncio.Lock()

    async def inject(self, kind, chance, begun):
        """Wait until its target is free, set `begun`, and return when the fault is over."""
        async with self._target(kind, chance) as target:
            self._record("fault", kind, now())
            begun.set()
            await getattr(self, kind.removeprefix("client_"))(target, chance)

    @asynccontextmanager
    async def _target(self, kind, chance):
        if kind not in OF_A_HOST:
            async with self._broker_lock:
                yield chance.choice(self._nodes)
        elif kind.startswith("client_"):
            async with self._client_lock:
                yield self._client
        else:
            while not (free := [host for host in self._workers.hosts if not host.busy]):
                await asyncio.sleep(0.02)
            host = chance.choice(free)
            host.busy = True
            yield host
            host.busy = False

    async def kill(self, host, chance):
        await self._workers.kill(host.worker)
        # Now and then the next fault may hit a worker that is still starting. Mostly it should hit one at work.
        await self._workers.replace(host, wait=chance.random() > 0.1)

    async def runner_kill(self, host, chance):
        self._workers.kill_a_runner(host.worker, chance)

    async def engine_freeze(self, host, chance):
        """Past the lease, while its runners are awake. The broker gives its partitions to the others."""
        host.worker.freeze()
        await host.network.do("drop")
        await asyncio.sleep(self._lease * chance.uniform(1.1, 1.7))
        host.worker.thaw()

    async def deploy(self, host, chance):
        old = await self._begin_deploy(host, chance)
        await self._workers.reap(old)

    async def kill_during_deploy(self, host, chance):
        old = await self._begin_deploy(host, chance)
        await asyncio.sleep(chance.uniform(0, 0.3))
        await self._workers.kill(old)

    async def _begin_deploy(self, host, chance):
        old = host.worker
        await self._workers.replace(host)
        await asyncio.sleep(chance.uniform(0, 0.3))
        old.terminate()
        return old

    async def freeze(self, host, chance):
        # This one is meant to interrupt nothing, and an outage uses up most of a lease.
        longest = self._lease / (8 if self._broker_lock.locked() else 4)
        host.worker.freeze()
        await asyncio.sleep(longest * chance.random() ** 2)
        host.worker.thaw()

    async def drop(self, host, chance):
        await host.network.do("drop")

    async def stall(self, host, chance):
        """Nothing gets through for a while, and then everything does."""
        await host.network.do("blackhole")
        await asyncio.sleep(self._lease / 3 * chance.random() ** 2)
        await host.network.do("restore")

    async def lose_replies(self, host, chance):
        """The broker gets what is sent, but its confirms and deliveries are lost with the connection."""
        await host.network.do("blackhole", replies_only=True)
        await asyncio.sleep(chance.uniform(0.05, 0.4))
        await host.network.do("drop")
        await host.network.do("restore")

    async def cut_off(self, host, chance):
        """The worker lives on without a broker until others may take its runs."""
        await host.network.do(chance.choice(["refuse", "refuse", "blackhole"]))
        await asyncio.sleep(self._lease * chance.uniform(0.7, 1.7))
        await host.network.do("restore")

    async def memory_alarm(self, node, chance):
        await self._alarm(node, chance, "set_vm_memory_high_watermark", "0.000001", "0.6")

    async def disk_alarm(self, node, chance):
        await self._alarm(node, chance, "set_disk_free_limit", "1000000GB", "100MB")

    async def _alarm(self, node, chance, command, alarming, usual):
        await asyncio.to_thread(node.ctl, command, alarming)
        await asyncio.sleep(self._lease * chance.uniform(0.1, 1.1))
        await asyncio.to_thread(node.ctl, command, usual)

    async def node_kill(self, node, chance):
        await asyncio.to_thread(node.kill)
        await asyncio.to_thread(node.start)

    async def node_restart(self, node, chance):
        await asyncio.to_thread(node.stop)
        await asyncio.to_thread(node.start)

    broker_restart = node_restart

    async def broker_kill(self, _node, chance):
        """Every node at once."""
        await asyncio.gather(*(asyncio.to_thread(node.kill) for node in self._nodes))
        await asyncio.gather(*(asyncio.to_thread(node.start) for node in self._nodes))
