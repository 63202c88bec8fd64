"""What `inturn repair` makes of a history with holes in it."""

from random import Random

import orjson
import pytest

from inturn.admin.repair.salvage import Salvage
from inturn.partition.history import History
from inturn.wire.internal import Finish, Report, Suspend
from inturn.wire.journal import Header, cut, write_lines
from tests.machine.driver import Driver, through_json


def history_of(driver, without=()):
    history = History()
    for seq, payload in enumerate(driver.journal):
        if seq not in without:
            history.add(Header("commit", f"c{seq}", 1, 1, seq, f"c{seq - 1}" if seq else None), payload, seq)
    return history


def take_over(driver, salvage):
    driver.take_over(through_json(salvage.state.snapshot()))
    while driver.machine.resize_backlog_length("control"):
        driver.machine.read_resize_backlog("control", driver.now)


def fates(salvage):
    return {(each.key, each.id): each.fate for each in salvage.casualties}


@pytest.mark.parametrize("length", [1, 4])
def test_an_owner_can_work_on_whatever_is_salvaged(length):
    casualties = 0
    for seed in range(40):
        driver = Driver(seed)
        for _ in range(120):
            driver.step()
        first = Random(seed).randrange(len(driver.journal) - length)
        salvage = Salvage(history_of(driver, range(first, first + length)), driver.now, has_lost_its_end=False)
        assert salvage.damage, f"seed {seed}"
        casualties += len(salvage.casualties)
        take_over(driver, salvage)
        for _ in range(60):
            driver.step()
    assert casualties


def run_lanes(rng):
    """Jobs of one step each. Returns the driver, and the jobs whose step has been recorded."""
    driver, running, recorded, submitted = Driver(), {}, set(), []
    for number in range(60):
        for _ in range(rng.randrange(3)):
            if rng.random() < 0.4:
                submitted.append(job := (rng.choice("abcdef"), f"j{number}-{len(submitted)}"))
                driver.receive(job[0], {"job": "plain", "id": job[1]})
            elif running:
                launch = running.pop(key := rng.choice(sorted(running)))
                if (key, launch.job.id) in recorded:
                    report = Report(launch.fence, 1, finish=Finish("succeeded"))
                else:
                    recorded.add((key, launch.job.id))
                    wait = Suspend("waiting", "it sleeps", driver.now + rng.choice((1, 5_000)))
                    report = Report(launch.fence, 1, {"step#1": ("done", driver.now, "1")}, suspend=wait)
                driver.machine.handle_internal(key, report, driver.now)
        driver.now += 10
        driver.machine.tick(driver.now)
        driver.start(10)
        running |= {launch.key: launch for launch in driver.commit().launches}
    return driver, recorded


@pytest.mark.parametrize("length", [1, 2, 10])
def test_no_recorded_step_runs_again_by_itself(length):
    resumed = 0
    for seed in range(150):
        rng = Random(seed)
        driver, recorded = run_lanes(rng)
        first = rng.randrange(1, len(driver.journal) - length + 1)
        is_end = first + length == len(driver.journal)
        take_over(
            driver, Salvage(history_of(driver, range(first, first + length)), driver.now, has_lost_its_end=is_end)
        )
        driver.machine.lose_runs(lambda *_: True, driver.now)
        for _ in range(30):
            driver.pass_time(6_000)
            driver.start(10)
            for launch in driver.commit().launches:
                assert ("step#1" in launch.records) == ((launch.key, launch.job.id) in recorded), f"seed {seed}"
                resumed += "step#1" in launch.records
                driver.machine.handle_internal(
                    launch.key, Report(launch.fence, 1, finish=Finish("succeeded")), driver.now
                )
    assert resumed


def test_a_job_whose_admission_is_missing_is_listed_once_it_has_started():
    driver = Driver()
    driver.receive("a", {"job": "plain", "id": "1"})
    driver.commit()
    driver.receive("b", {"job": "plain", "id": "2"})
    driver.start(2)
    driver.commit()
    salvage = Salvage(history_of(driver, [1]), driver.now, has_lost_its_end=False)
    assert (fates(salvage), salvage.paused, list(salvage.state.lanes.active)) == ({("a", "1"): "lost"}, {"a"}, ["b"])


def test_a_snapshot_that_lacks_a_part_keeps_every_change_that_is_whole(monkeypatch):
    monkeypatch.setattr("inturn.wire.journal.PART_BYTES", 2_000)
    driver, history = Driver(), History()
    for number in range(60):
        driver.receive(f"key-{number}", {"job": "plain", "id": "1", "args": {"decoy": ["pause", "x", None]}})
    parts = list(cut(write_lines(driver.state.snapshot())))
    for number, (payload, last) in enumerate(parts):
        if number != 1:
            history.add(Header("snapshot", "s", 1, 1, 5, part=number, last=last), payload, number)
    left = [payload for number, (payload, _) in enumerate(parts) if number != 1]
    adds = [change for change in driver.state.snapshot() if change[0] == "add"]
    whole = {add[1] for add in adds if any(orjson.dumps(add) in text for text in (left[0], b"".join(left[1:])))}
    salvage = Salvage(history, driver.now, has_lost_its_end=False)
    assert 20 < len(whole) < 60
    assert (set(salvage.state.lanes.queues), salvage.state.keys.paused) == (whole, {})
    assert salvage.damage == ["A part of snapshot (1, 5) is missing."]
