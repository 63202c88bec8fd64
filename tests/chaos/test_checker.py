"""Each of the checker's verdicts, from the shortest records that deserve it."""

import pytest

from tests.chaos.checker import VIOLATIONS, Checker
from tests.chaos.records import Reader, Recorder


def sent(*ids, plan="qq", due=None):
    return [("sent", [("k", job_id, plan, due) for job_id in ids]), ("confirmed", len(ids))]


def begin(job_id, index, token, given=None, *, key="k", fence=1, time=1000):
    return ("begin", key, job_id, index, token, given, fence, time)


def step(job_id, index, token, given=None, *, key="k", **more):
    return [begin(job_id, index, token, given, key=key, **more), ("end", key, token, True, 1000)]


def whole(job_id, token="1.", **more):
    return [
        *step(job_id, 0, f"{token}{job_id}0", **more),
        *step(job_id, 1, f"{token}{job_id}1", f"{token}{job_id}0", **more),
    ]


def verdict(records):
    checker = Checker()
    checker.take(records)
    return checker.conclude()


def limited(token, rack=0, tag="a"):
    return ("limited", "k", rack, tag, ["a"], token, 1000)


GUILTY = [
    ("limit exceeded", [limited("1"), limited("2"), limited("3"), ("unlimited", "2"), ("unlimited", "1")]),
    ("limit exceeded", [limited(str(number), rack=number) for number in range(21)]),
    ("on the wrong worker", [limited("1", tag="b")]),
    ("lost", [("limited_sent", "k")]),
    ("lost", [*sent("a", "b"), *whole("b")]),
    ("lost", [*sent("a"), *step("a", 0, "1.0")]),
    ("reordered", [*sent("a", "b"), *whole("b"), *whole("a")]),
    ("reordered", [*sent("a", "b"), *step("a", 0, "1.0"), *whole("b"), *step("a", 1, "1.1", "1.0")]),
    ("reordered", [*sent("a", "b", due=1), *whole("a"), *whole("b"), *step("a", 1, "1.9")]),
    ("overlapping", [*sent("a"), begin("a", 0, "1.0"), *whole("a", "2.", fence=2), ("end", "k", "1.0", False, 1)]),
    ("overlapping", [*sent("a"), begin("a", 0, "1.0"), *whole("a", "2.", fence=2), ("killing", "1")]),
    ("recorded step run again", [*sent("a"), *whole("a"), *whole("a", "1.again")]),
    ("recorded step run again", [*sent("a"), *step("a", 0, "1.0"), *step("a", 0, "1.1"), *step("a", 1, "1.2", "1.0")]),
    ("at-most-once step run again", [*sent("a", plan="oq"), *step("a", 0, "1.0"), *whole("a")]),
    ("step skipped", [*sent("a"), *step("a", 1, "1.0")]),
    ("fence went back", [*sent("a", "b"), *whole("a", fence=2), *whole("b", fence=1)]),
    ("fence went back", [*sent("a", "b"), *whole("a", "1."), *whole("b", "2.")]),
    ("early", [*sent("a", due=1001), *whole("a")]),
    ("early", [*sent("a", plan="qz"), *whole("a", time=1299)]),
    ("fired twice", [*whole("noon", key="schedule"), *whole("noon", "1.again", key="schedule")]),
    ("callback lost or wrong", [("awaited", "s"), ("delivered", "s", "x")]),
    ("callback lost or wrong", [("delivered", "s", "x"), ("heard", "s", "y")]),
    ("campaign item missed", [("item", 0), ("campaign", 0, 3), ("item", 2)]),
    ("campaign miscounted or failed", [("campaign_ended", 3, {"state": "succeeded", "sent": 4})]),
    ("lost", [("generated", "g", 0)]),
    ("generated job wrong", [("generated", "g", 0), ("generated_ended", "g", "cancelled", None, None)]),
    ("failed", [*sent("a"), ("dead", "k", "a", "ValueError")]),
    ("worker crashed", [("crashed", "exit 1")]),
]


@pytest.mark.parametrize(("kind", "records"), GUILTY, ids=[kind for kind, _ in GUILTY])
def test_a_broken_promise_is_found_and_named(kind, records):
    assert list(verdict(records).violations) == [kind]


def test_every_verdict_can_be_reached():
    assert {kind for kind, _ in GUILTY} == set(VIOLATIONS)


def test_a_step_that_was_killed_may_run_again():
    checker = verdict([*sent("a"), begin("a", 0, "1.0"), ("killing", "1"), *whole("a", "2.", fence=2)])

    assert not checker.violations
    assert checker.counts["interrupted steps run again"] == 1


def test_a_job_that_lost_five_runs_is_counted_apart():
    checker = verdict([*sent("a", "b"), *whole("b"), ("dead", "k", "a", "Its worker vanished 5 times in a row")])

    assert not checker.violations
    assert checker.killed_too_often == {("k", "a")}


def test_a_write_that_a_kill_tore_spoils_no_other_record(tmp_path):
    path = tmp_path / "records"
    path.write_bytes(b'\n["item",')
    reader, record = Reader(path), Recorder(path)
    assert list(reader.read()) == []

    record("item", 1)
    record.close()

    assert list(reader.read()) == [["torn"], ["item", 1]]
