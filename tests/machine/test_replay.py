"""A state is the same however it is rebuilt."""

from itertools import chain, islice
from random import Random

import pytest

from inturn.machine import State
from inturn.wire import journal
from tests.machine.driver import Driver, contents, through_json

SEEDS = range(12)
STEPS = 400


@pytest.fixture(autouse=True)
def small_lots(monkeypatch):
    monkeypatch.setattr("inturn.machine.paging.LOT_BYTES", 400)
    monkeypatch.setattr("inturn.machine.state.overflow._SHORT_LANE", 2)


# Only format 1 makes the first ones, and the last two need more jobs and workers than the driver has.
TESTED_ELSEWHERE = {"claim", "unclaim", "limit", "line_up", "grant", "release", "unlimit", "pass_permit", "forget_job"}
# An upgrade from format 1 makes this one.
TESTED_ELSEWHERE.add("old_backlog")


def driver_for(seed):
    """With every other seed, all but a few jobs overflow."""
    return Driver(seed, memory=2**32 if seed % 2 else 30_000)


def test_replaying_the_changes_gives_the_owners_state():
    names = set()
    for seed in SEEDS:
        driver = driver_for(seed)
        follower = driver.replayed()
        for step in range(STEPS):
            changes = driver.step().changes
            names.update(change[0] for change in changes)
            through_json(changes, follower)
            if step % 5 == 0:
                assert contents(follower) == contents(driver.state), f"seed {seed}, step {step}"
        names.update(change[0] for change in driver.state.snapshot())
    assert names == State()._appliers.keys() - TESTED_ELSEWHERE, "the driver never makes some kind of change"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_snapshot_read_while_the_state_moves_on_is_of_its_moment_and_later_changes_follow_from_it(seed):
    driver = driver_for(seed)
    for _ in range(8):
        moment, snapshot = contents(driver.state), driver.state.snapshot()
        read, later = [], []
        for _ in range(STEPS // 8):
            later.append(driver.step().changes)
            read += islice(snapshot, driver.random.choice((0, 0, 1)))
        restored = through_json([*read, *snapshot])
        assert contents(restored) == moment
        assert contents(through_json(chain.from_iterable(later), restored)) == contents(driver.state)
        # A successor goes on from the rebuilt state, where tuples have become lists.
        driver.take_over(restored)


@pytest.mark.parametrize("sizes", [[], [0], [10], [11], [4, 6], [4, 7, 9], [20], [3, 35, 2], [10, 10, 1]])
def test_a_payload_is_cut_into_full_parts_and_a_last_one(monkeypatch, sizes):
    monkeypatch.setattr(journal, "PART_BYTES", 10)
    lines = [Random(size).randbytes(size) for size in sizes]
    *full, (rest, is_last) = journal.cut(lines)
    assert b"".join(part for part, _ in full) + rest == b"".join(lines)
    assert {(len(part), last) for part, last in full} <= {(10, False)}
    assert (is_last, len(rest) <= 10, bool(rest)) == (True, True, sum(sizes) > 0)
