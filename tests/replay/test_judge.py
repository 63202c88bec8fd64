"""Each of the judge's rules, from the shortest trail that breaks it."""

import pytest

from tests.replay.judge import Began, CancelAsked, CancelConfirmed, Returned, faults
from tests.replay.programs import Guard, Program

PROGRAM = Program(
    0,
    "durable",
    cleanup={"s9"},
    guards=[Guard("s7", "s8", "s9", cancellers=0)],
    loops={"loop1": ("s5", 2)},
    rivals=("s3", "s4"),
)


def ran(name, *, attempt=1, fence=1, step="work", key=None, at=0, **facts):
    began = Began(name, step, attempt, fence, key or name, at, facts)
    return [began, Returned(began.token)]


BROKEN = [
    ("repeated", [*ran("s1"), *ran("s2", s1="s1#1@1"), *ran("s1", fence=2)], []),
    ("repeated", [*ran("s1"), *ran("s1", fence=2)], [("s1", "s1#1@1")]),
    ("repeated", [*ran("s1", step="once"), *ran("s1", step="once", fence=2)], []),
    ("result", [*ran("s1"), *ran("s2")], [("s2", "s1#1@1")]),
    ("result", ran("s1"), [("s1", "failed: s1 fails on purpose")]),
    ("result", [], [("c1", "c2")]),
    ("decision", [*ran("s1", d1=0), *ran("s2", d1=1)], []),
    ("decision", [*ran("s3"), *ran("s1", s3="s3#1@1"), *ran("s4")], [("s4", "s4#1@1")]),
    ("key", [*ran("s1"), *ran("s1", fence=2, key="another")], []),
    ("key", [*ran("s1"), *ran("s2", key="s1")], []),
    ("attempts", ran("s1", attempt=4), []),
    ("attempts", [*ran("s1", attempt=2), *ran("s1", fence=2)], []),
    ("attempts", [*ran("s1"), *ran("s1")], []),
    ("cancel", [CancelAsked(), CancelConfirmed(1), *ran("s1", at=2)], []),
    ("skipped", ran("s5.0"), [("loop1", "done")]),
    ("cleanup", ran("s7"), []),
]


@pytest.mark.parametrize(("rule", "trail", "result"), BROKEN)
def test_a_broken_rule_is_found(rule, trail, result):
    assert {fault.partition(":")[0] for fault in faults(PROGRAM, trail, "succeeded", result)} == {rule}


@pytest.mark.parametrize("state", ["failed", "cancelled", "waiting"])
def test_an_ending_that_nothing_explains_is_found(state):
    assert faults(PROGRAM, [], state, error="why") == [f"outcome: it is {state}: why"]


def test_a_step_may_run_again_before_its_record_and_cleanup_after_a_cancel():
    trail = [*ran("s7"), *ran("s7", fence=2), CancelAsked(), CancelConfirmed(1), *ran("s9", at=2, s7="s7#1@2")]

    assert faults(PROGRAM, trail, "cancelled") == []
