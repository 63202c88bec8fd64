"""Run real workers and brokers under faults, and check that no job was lost, reordered or overlapped."""

import argparse
import asyncio
import random
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import structlog

from inturn.dev.broker import EmbeddedBroker
from tests.chaos.checker import VIOLATIONS
from tests.chaos.experiment import Experiment
from tests.chaos.faults import KINDS
from tests.support.cluster import Cluster

EXAMPLES = 5


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def read_arguments():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--nodes", type=int, choices=[1, 3], help="default: 1 and then 3, each with half of the faults and jobs")
    add("--faults", type=positive, default=1_000, help="default: %(default)s")
    add("--jobs", type=positive, default=500_000, help="default: %(default)s")
    add("--seed", type=int, default=random.randrange(10**6), help="fixes the load and the faults, but not timing")
    add("--only", nargs="+", choices=KINDS, default=(), metavar="KIND", help="just these faults: %(choices)s")
    add("--workers", type=positive, default=Experiment.workers, help="default: %(default)s")
    add("--partitions", type=positive, default=Experiment.partitions, help="default: %(default)s")
    add("--lease", type=positive, default=Experiment.lease, help="in seconds; default: %(default)s")
    add("--keep", action="store_true", help="keep the records and logs even if all is well")
    return parser.parse_args()


class Progress:
    """One line that is redrawn on a terminal, and printed every ten seconds anywhere else."""

    def __init__(self, faults, jobs):
        self._faults, self._jobs = faults, jobs
        self._started = self._shown = time.monotonic()

    def __call__(self, checker):
        now, live = time.monotonic(), sys.stdout.isatty()
        if live or now - self._shown >= 10:
            self._shown = now
            line = (
                f"{now - self._started:4.0f} s  faults {checker.faults.total():,}/{self._faults:,}"
                f"  jobs {checker.counts['jobs finished']:,}/{self._jobs:,}  waiting {checker.unfinished:,}"
                f"  violations {sum(map(len, checker.violations.values())):,}"
            )
            print(f"{line}\x1b[K\r" if live else f"{line}\n", end="", flush=True)


def print_counts(title, counts):
    print(f"\n{title}")
    for name, count in counts.items():
        print(f"  {count:>10,}  {name}")


def print_summary(experiment):
    checker = experiment.checker
    print_counts(f"Faults ({checker.faults.total():,})", dict(checker.faults.most_common()))
    print_counts("Work", checker.counts)
    print_counts("What the workers warned of", dict(experiment.worker_events.most_common()))
    print_counts("In the dead queue, as they should be", {"lost five runs in a row": len(checker.killed_too_often)})
    for key, job_id in sorted(checker.killed_too_often)[:EXAMPLES]:
        print(f"{'':14}{key} job {job_id}")
    print_counts("Violations", {kind: len(checker.violations.get(kind, ())) for kind in VIOLATIONS})
    for kind, details in checker.violations.items():
        for detail in details[:EXAMPLES]:
            print(f"{kind}: {detail}")


def run(nodes, faults, jobs, arguments):
    print(f"\n{nodes} node(s), {faults:,} faults, {jobs:,} jobs, seed {arguments.seed}", flush=True)
    settings = {name: getattr(arguments, name) for name in ("seed", "only", "workers", "partitions", "lease")}
    experiment = Experiment(faults, jobs, show=Progress(faults, jobs), **settings)
    folder, started, passed = Path(tempfile.mkdtemp(prefix="inturn-chaos-")), time.monotonic(), False
    try:
        with ExitStack() as stack:
            brokers = stack.enter_context(Cluster()).nodes if nodes == 3 else [stack.enter_context(EmbeddedBroker())]
            for broker in brokers:
                stack.callback(shutil.copy, broker.log_path, folder / f"{broker.node}.log")
            client_log = stack.enter_context((folder / "client.log").open("w"))
            structlog.configure(logger_factory=structlog.WriteLoggerFactory(client_log))
            asyncio.run(experiment.run(brokers, folder))
        print_summary(experiment)
        passed = not experiment.checker.violations
        print(f"\n{'Passed' if passed else 'FAILED'} on {nodes} node(s) in {time.monotonic() - started:.0f} s.")
    finally:
        if passed and not arguments.keep:
            shutil.rmtree(folder)
        else:
            print(f"The records and logs of seed {arguments.seed} are in {folder}")
    return passed


def main():
    arguments = read_arguments()
    # So that a run which is timed out keeps its logs too.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    sizes = [arguments.nodes] if arguments.nodes else [1, 3]
    faults, jobs = (-(-total // len(sizes)) for total in (arguments.faults, arguments.jobs))
    try:
        passed = [run(nodes, faults, jobs, arguments) for nodes in sizes]
    except KeyboardInterrupt:
        return 130
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
