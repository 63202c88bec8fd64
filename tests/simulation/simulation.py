"""One seeded run: real workers and a real client, a storm of faults, calm, and then the verdict."""

import os
import random
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from traceback import format_exception_only
from types import SimpleNamespace
from unittest.mock import patch

from structlog.testing import capture_logs

from inturn import Client
from inturn.client.connection import Connection
from inturn.testing.world import World
from inturn.wire import dead
from inturn.worker import Settings
from tests.simulation import faults, jobs, limited, recurring, workflows
from tests.simulation.checker import violations
from tests.simulation.fleet import Member
from tests.simulation.ledger import Ledger
from tests.simulation.network import Network
from tests.simulation.remains import leaks
from tests.simulation.workload import Workload

EPOCH = 1_800_000_000_000
STORM_SECONDS = 10
CALM_SECONDS = 200
_TAGS = [f"site-{site}" for site in limited.SITES]
_CRASH_LOGS = ("partition_crashed", "run_crashed", "message_rejected")


class Simulation:
    def __init__(self, seed, kinds=None):
        self.seed = seed
        self.random = rng = random.Random(seed)
        self.world, self.ledger = World(EPOCH), Ledger()
        self.network = Network(self.world, rng)
        self.app = jobs.build(rng.choice((1, 2, 2, 3)), rng.random() < 0.25)
        self.lease = rng.choice((2, 3))
        self.settings = Settings(concurrency=rng.choice((3, 100)), lease=self.lease, grace=rng.choice((0.3, 5, 5)))
        # A few kinds of fault at a time go deeper than all of them at once.
        self._kinds = kinds or rng.sample(faults.ALL, rng.choice((2, 4, len(faults.ALL))))
        self.members, self.errors, self.logs = [], [], []
        self.violations = []
        self.client_process = self.spawn()
        self.client = Client("sim", connection=Connection(self.network.dial), clock=self.world.clock, timeout="1h")

    @property
    def living(self):
        return [member for member in self.members if not member.process.dead and not member.leaving]

    def spawn(self):
        process = self.world.spawn()
        process.set_exception_handler(lambda _, context: self.errors.append(str(context)))
        return process

    def join(self, tags=None):
        tags = tags or self.random.sample(_TAGS, self.random.randint(0, len(_TAGS)))
        self.members.append(Member(self, len(self.members), tags))

    def _cover_the_tags(self):
        """As an operator would, on seeing that jobs wait for a worker."""
        if missing := [tag for tag in _TAGS if not any(tag in member.tags for member in self.living)]:
            self.join(missing)
        self.world.after(STORM_SECONDS / 2, self._cover_the_tags)

    def run(self):
        with self._seeded(), capture_logs() as logs:
            try:
                self._play_out()
                self.logs = list(logs)
                self.violations = self._judge()
                self.digest = sha256(repr((self.ledger, self.world.callbacks_run)).encode()).hexdigest()
            finally:
                self.world.close()
        return self

    def report(self):
        lines = [f"Seed {self.seed} broke a promise.", *self.violations[:8], "Faults:", *self.ledger.faults]
        return "\n  ".join([*lines, f"Replay it with: python -m tests.simulation {self.seed}"])

    def play(self):
        """Start workers, arrange faults, and return what the client is to do."""
        rng = self.random
        for _ in range(rng.randint(1, 3)):
            self.join()
        for _ in range(rng.randint(3, 10)):
            self.world.after(rng.uniform(0.3, STORM_SECONDS), self._strike)
        return Workload(self.client, self.ledger, rng, STORM_SECONDS, self.lease).run(list(self.app.campaigns))

    def _play_out(self):
        world = self.world
        self.network.declare(self.app.names, self.app.partitions)
        self._work = self.client_process.create_task(self.play())
        world.after(STORM_SECONDS / 2, self._cover_the_tags)
        world.run(STORM_SECONDS)
        world.run(CALM_SECONDS, self._work.done)
        for _ in range(2 * CALM_SECONDS):
            self._leaks = list(leaks(self))
            if not self._leaks or not self._work.done():
                break
            world.run(0.5)

    def _strike(self):
        if started := [member for member in self.living if member.worker]:
            fault, member = self.random.choice(self._kinds), self.random.choice(started)
            seconds = round(self.lease * self.random.choice((0.1, 0.4, 0.9, 1.3, 2.2)), 2)
            self.ledger.faults.append(f"{self.world.seconds:.3f} {fault.__name__} worker {member.number} {seconds} s")
            fault(self, member, seconds)

    def _judge(self):
        letters = self.network.queues[self.app.names.dead].messages
        found = violations(self.ledger, {letter.properties.headers.get(dead.ID) for letter in letters})
        found += [*recurring.violations(self.ledger), *workflows.violations(self.ledger)]
        found += limited.violations(self.ledger, self.members)
        if not self._work.done():
            found.append("stuck: the client is still waiting")
        elif error := self._work.exception():
            found.append(f"client: {error.exceptions!r}")
        found += [f"error: {error}" for error in self.errors]
        found += [f"error: {line}" for line in self.logs if line["event"] in _CRASH_LOGS]
        return found + [f"leak: {leak}" for leak in self._leaks]

    @contextmanager
    def _seeded(self):
        """Take chance and the machine out of the run, and shrink the sizes at which rare things happen."""
        rng = self.random
        replacements = {
            "inturn.wire.submission.urandom": rng.randbytes,
            "inturn.app.retry.random": rng,
            "inturn.worker.worker.os": SimpleNamespace(getpid=lambda: 1, environ=os.environ),
            "inturn.worker.worker.socket": SimpleNamespace(gethostname=lambda: "sim"),
            # A traceback's paths would change the size of a commit, and so where it is cut.
            "inturn.runner.failures.traceback": SimpleNamespace(
                format_exception=lambda _kind, error, _frames: [repr(error)],
                format_exception_only=format_exception_only,
            ),
            "inturn.wire.journal.PART_BYTES": rng.choice((300, 2_000)),
            "inturn.partition.compaction.COMPACT_AFTER_BYTES": rng.choice((1_000, 20_000)),
            "inturn.partition.compaction.COMPACT_AFTER_MESSAGES": rng.choice((15, 200)),
            "inturn.wire.journal._CHANGES_PER_LINE": 5,
            "inturn.wire.scratch.SPILL_CHARS": rng.choice((2, 2_048)),
            "inturn.partition.history._MEMORY_BYTES": rng.choice((0, 2**20)),
            "inturn.partition.intake.PREFETCH": rng.choice((3, 500)),
            "inturn.machine.memory._MOST_QUEUED_BYTES": rng.choice((0, 0, 3_000, 10**9)),
            "inturn.machine.paging.LOT_BYTES": rng.choice((1, 1, 500)),
            "inturn.machine.state.overflow._SHORT_LANE": 2,
            "inturn.partition.overflow.LOT_BYTES": rng.choice((1, 10**6)),
            "inturn.partition.overflow.RENEW_AFTER_BYTES": rng.choice((-(10**6), 10**9, 10**9)),
        }
        if self.network.size_limit:
            for size in ("inturn.wire.parts.PART_BYTES", "inturn.partition.sizes.SMALLEST_SIZE_LIMIT"):
                replacements[size] = self.network.size_limit
        with ExitStack() as stack:
            for target, replacement in replacements.items():
                stack.enter_context(patch(target, replacement))
            yield
