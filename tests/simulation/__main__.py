"""`python -m tests.simulation SEED` tells one run's story. `FIRST LAST` runs a range, and reports those that fail."""

import sys

from tests.simulation.simulation import Simulation


def main(first, last=None):
    failed = False
    for seed in range(first, (last or first) + 1):
        run = Simulation(seed).run()
        if last is None:
            print(*run.ledger.orders, *run.ledger.spans, *run.logs, run.digest, sep="\n")
        if run.violations:
            failed = True
            print(run.report())
    return failed


sys.exit(main(*map(int, sys.argv[1:])))
