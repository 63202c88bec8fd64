import re

import pytest

from tests.chaos import plans
from tests.chaos.experiment import Experiment
from tests.chaos.faults import OF_A_HOST, OF_A_JOB, OF_THE_BROKER, schedule
from tests.support.processes import Process


@pytest.mark.timeout(480)
def test_a_short_run_of_chaos_loses_reorders_and_overlaps_nothing():
    kinds = [*OF_A_HOST, "hang_a_thread", "end_a_pool", "run_out_of_threads", "broker_kill"]
    arguments = ["--nodes=1", "--faults=16", "--jobs=2000", "--partitions=4", "--seed=1", "--only", *kinds]
    with Process("-m", "tests.chaos", *arguments) as chaos:
        code = chaos.wait(450)

    assert code == 0, chaos.output
    counts = {name: int(n.replace(",", "")) for n, name in re.findall(r"^ +([\d,]+)  (.+)$", chaos.output, re.M)}
    assert counts["jobs confirmed"] == counts["jobs finished"] + counts["lost five runs in a row"] == 2000
    assert counts["campaign items"] == 500
    assert counts["generated jobs"] == 2000 // plans.GENERATED_EVERY
    assert all(counts[name] for name in [*kinds, "delayed jobs", "callbacks", "schedule firings"])


async def test_the_checker_fails_a_worker_that_loses_reorders_repeats_and_overlaps(broker, app_name, tmp_path):
    expected = {"reordered", "recorded step run again", "overlapping"}
    experiment = Experiment(
        faults=2,
        jobs=1000,
        seed=1,
        only=["freeze"],
        workers=1,
        partitions=1,
        lease=10,
        name=app_name,
        app="tests.chaos.broken:app",
        seen_enough=lambda checker: expected <= checker.violations.keys() and checker.counts["jobs finished"] > 300,
    )

    await experiment.run([broker], tmp_path)

    assert expected <= experiment.checker.violations.keys()
    assert re.match(r"device-\d+ job 0 .* began 0 of its steps", experiment.checker.violations["lost"][0])


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_seed_fixes_the_faults_and_a_full_run_has_its_share_of_each(nodes):
    kinds = schedule(500, nodes, seed=7)

    assert kinds == schedule(500, nodes, seed=7) != schedule(500, nodes, seed=8)
    assert {kind: kinds.count(kind) for kind in kinds} == OF_A_HOST | OF_A_JOB | OF_THE_BROKER[nodes]
