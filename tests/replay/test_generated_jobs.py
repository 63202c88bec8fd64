"""`python -m tests.replay --first SEED` shows a seed's program and trail, and `--count` runs more."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.replay.batches import Batch
from tests.replay.mutants import MUTANTS
from tests.replay.programs import BATCH, generate, is_varying

BATCHES = range(20)


def failures(number):
    return [str(verdict) for verdict in Batch(number).run() if not verdict.is_acceptable]


@pytest.mark.parametrize("numbers", [BATCHES[start : start + 5] for start in BATCHES[::5]], ids=str)
def test_a_job_is_right_and_only_one_that_varies_may_stop(numbers):
    verdicts = [verdict for number in numbers for verdict in Batch(number).run()]

    if found := [str(verdict) for verdict in verdicts if not verdict.is_acceptable]:
        pytest.fail("\n".join(found), pytrace=False)
    endings = Counter(verdict.ending.partition(":")[0] for verdict in verdicts)
    assert endings["succeeded"] > len(verdicts) / 2
    assert endings["cancelled"] and endings["failed"]


def test_a_job_that_ends_as_its_worker_stops_is_not_taken_for_diverged():
    assert failures(236_063 // BATCH) == []


@pytest.mark.parametrize("seed", [338_077, 340_854])
def test_a_deadline_that_passes_just_before_a_step_ends_wins_in_the_first_run_as_in_a_replay(seed):
    assert failures(seed // BATCH) == []


def test_a_cancel_that_comes_as_a_job_starts_again_runs_the_cleanup_of_its_unrecorded_first_step():
    assert failures(306_493 // BATCH) == []


@pytest.mark.parametrize("mutant", MUTANTS)
def test_the_removal_of_a_safeguard_is_caught(mutant):
    # Unchecked arguments do the most harm where they vary.
    numbers = [number for number in BATCHES if is_varying(number * BATCH) == (mutant == "arguments")]
    with MUTANTS[mutant]():
        number = next(filter(failures, numbers), None)

    assert number is not None, "the mutant survived"
    assert failures(number) == []


def test_jobs_that_were_saved_in_mid_flight_finish_in_another_process(pytestconfig, tmp_path):
    for options in (["--count", "80", "--save"], ["--resume"]):
        command = [sys.executable, "-m", "tests.replay", *options, tmp_path / "saved"]
        done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "0 of 80 failed" in done.stdout


def test_these_seeds_have_every_shape():
    shapes = Counter(shape for seed in range(len(BATCHES) * BATCH) for shape in generate(seed).shapes)

    assert shapes.keys() == {shape for seed in range(5_000) for shape in generate(seed).shapes}
    assert min(shapes.values()) >= 10
