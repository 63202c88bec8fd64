"""INTURN_SIM_SEEDS=5000 runs more seeds, and INTURN_SIM_FIRST other ones."""

import os
import subprocess
import sys

import pytest

from tests.simulation import faults, mutants
from tests.simulation.simulation import Simulation

FIRST = int(os.environ.get("INTURN_SIM_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("INTURN_SIM_SEEDS", 80)))
LOTS = [SEEDS[start : start + 40] for start in range(0, len(SEEDS), 40)]
BROKEN_PROMISES = ("lost", "reordered", "overlap", "repeated", "twice", "limit")


@pytest.mark.parametrize("seeds", LOTS, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_every_promise_holds_through_a_storm_of_faults(seeds):
    reports, steps = [], 0
    for seed in seeds:
        run = Simulation(seed).run()
        steps += len(run.ledger.spans)
        if run.violations:
            reports.append(run.report())
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)
    assert steps > len(seeds)


def test_a_seed_gives_the_same_run_in_another_process(pytestconfig):
    script = (
        "from tests.simulation.simulation import Simulation\n"
        "for seed in range(5, -1, -1): print(Simulation(seed).run().digest)"
    )
    other = subprocess.run(
        [sys.executable, "-c", script],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"PYTHONHASHSEED": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    assert other.stdout.split()[::-1] == [Simulation(seed).run().digest for seed in range(6)]


@pytest.mark.parametrize(
    ("mutate", "fault"),
    [
        (mutants.marker_sent_before_the_consumer_is_active, faults.lose_acks),
        (mutants.history_ordered_without_parents, faults.drop_with_late_publishes),
        (mutants.history_trusted_as_it_is_delivered, faults.delay_returns),
        (mutants.lease_expired_without_a_probe, faults.stall_control),
        (mutants.permits_forgotten_at_a_takeover, faults.drop_with_late_publishes),
    ],
    ids=lambda function: function.__name__,
)
def test_it_catches_the_removal_of_a_safeguard(mutate, fault):
    def breaks_a_promise(seed):
        return any(found.startswith(BROKEN_PROMISES) for found in Simulation(seed, [fault]).run().violations)

    with pytest.MonkeyPatch.context() as patch:
        mutate(patch)
        seed = next(filter(breaks_a_promise, range(200)), None)
    assert seed is not None, "the mutant survived"
    assert Simulation(seed, [fault]).run().violations == []
