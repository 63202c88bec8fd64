"""The worker processes of an experiment, each on a host whose network can be broken."""

import asyncio
import itertools
from collections import Counter, deque
from contextlib import suppress

import psutil

from tests.chaos import limited
from tests.support.processes import Processes, flags
from tests.support.proxy import Proxy

STANDBYS = 2
# A worker logs these only when it meets a fault of its own.
CRASH_EVENTS = ("partition_crashed", "run_crashed", "lifespan_failed", "app_not_loaded")
_LOOP_ERRORS = ("Exception in callback", "Fatal error")


class Network:
    """One host's routes to every node of the broker."""

    def __init__(self, urls):
        self.proxies = [Proxy(url) for url in urls]
        self.url = ",".join(proxy.url for proxy in self.proxies)

    async def do(self, action, **options):
        """Apply a method of `Proxy` to every route."""
        await asyncio.to_thread(lambda: [getattr(proxy, action)(**options) for proxy in self.proxies])

    def close(self):
        for proxy in self.proxies:
            proxy.close()


class Host:
    def __init__(self, urls):
        self.network = Network(urls)
        self.worker = None
        self.busy = False
        """It is suffering a fault, and takes one at a time."""


class Workers:
    def __init__(self, app, urls, size, env, options, folder, record):
        self.hosts = [Host(urls) for _ in range(size)]
        self.events = Counter()
        """The warnings and errors of the workers that have ended."""
        self._command = ("-m", "tests.chaos.standby", app, *flags(options))
        self._env = env
        self._folder = folder
        self._record = record
        self._processes = Processes()
        self._numbers = itertools.count(1)
        self._standbys = deque(self._new_standby() for _ in range(size))

    async def start(self):
        await asyncio.gather(*(self.replace(host) for host in self.hosts))

    async def replace(self, host, *, wait=True):
        """Put a new worker on the host, and wait until it serves. The old one is the caller's to end."""
        while len(self._standbys) <= STANDBYS:
            self._standbys.append(self._new_standby())
        standby = self._standbys.popleft()
        await asyncio.to_thread(standby.wait_for, "standby_ready", patience=180)
        tags = limited.tags_of(self.hosts.index(host))
        standby.popen.stdin.write(f"{host.network.url} {' '.join(tags)}\n".encode())
        standby.popen.stdin.flush()
        host.worker = standby
        while wait and standby.alive and not standby.events("worker_started"):
            await asyncio.sleep(0.05)

    async def kill(self, worker):
        if worker.alive:
            for runner in _runners_of(worker):
                self._record("killing", f"{worker.pid}-{runner.pid}")
            worker.popen.kill()
        await self.reap(worker)

    def kill_a_runner(self, worker, chance):
        if runners := _runners_of(worker):
            runner = chance.choice(runners)
            self._record("killing", f"{worker.pid}-{runner.pid}")
            with suppress(psutil.NoSuchProcess):
                runner.kill()

    async def reap(self, worker):
        """Wait for a worker's end, and take note of how it went."""
        code = await asyncio.to_thread(worker.wait, 180)
        # A worker that is told to stop before it has set its signal handlers just dies.
        if code not in (0, -9) and (code != -15 or worker.events("worker_started")):
            self._record("crashed", f"process {worker.pid} exited with {code}: {worker.output[-500:]}")
        for line in worker.lines:
            if line.get("level") in ("warning", "error", "critical"):
                self.events[line["event"].partition("\n")[0][:60]] += 1
            if line.get("event") in CRASH_EVENTS or line.get("event", "").startswith(_LOOP_ERRORS):
                self._record("crashed", f"process {worker.pid} logged {line}")
        worker.close()
        self._processes.started.remove(worker)

    async def supervise(self):
        """Start a worker again that has ended by itself, as whatever runs workers in production does."""
        while True:
            for host in self.hosts:
                if not host.busy and not host.worker.alive:
                    host.busy = True
                    await self.reap(host.worker)
                    await self.replace(host)
                    host.busy = False
            await asyncio.sleep(0.2)

    async def stop(self):
        await asyncio.gather(*(self.kill(h.worker) for h in self.hosts if h.worker in self._processes.started))

    def close(self):
        self._processes.__exit__()
        for host in self.hosts:
            host.network.close()

    def _new_standby(self):
        log_file = self._folder / f"worker-{next(self._numbers):04}.log"
        return self._processes.python(*self._command, env=self._env, log_file=log_file)


def _runners_of(worker):
    runners = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(worker.pid).children():
            with suppress(psutil.NoSuchProcess):
                runners += [child] * ("inturn.runner_process" in child.cmdline())
    return runners
