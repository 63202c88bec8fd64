"""The exact form of what limits and placement store and send."""

import json

import pytest

from inturn.machine import State
from inturn.machine.effects import Effects
from inturn.machine.permits import Permits
from inturn.wire.internal import Notice, Report, read_internal, write_internal
from inturn.wire.permits import Ask, Asks, Explain, Grants, Holder, Need, PermitChange, Recall
from tests.formats.test_stored_form import as_json
from tests.machine.driver import contents, through_json

PLACE, RATE = Need(limit="rack", value="r7", most=2, period=0), Need(limit="sms", value="", most=5, period=1000)
ASK = Ask(token="1.0", key="key", job_id="id", job="name", tenant="tenant", rank=2, needs=(PLACE, RATE))
HOLDER = Holder(token="1.0", key="next", job_id="id2", turn=3)
STORED_RATE = ["sms", "", 5, 1000]
STORED_ASK = ["1.0", "key", "id", "name", "tenant", 2, [["rack", "r7", 2, 0], STORED_RATE]]
STORED_HOLDER = ["1.0", "next", "id2", 3]


def test_changes():
    state = State()
    claims, limiter = state.claims, state.limiter
    claims.add("key", "slot", ASK, "signal", True, False, 4)
    claims.grant("key", "slot")
    claims.spend("key", "slot")
    limiter.enqueue(ASK)
    limiter.grant("1.0")
    limiter.pass_on(*HOLDER)
    limiter.count(RATE, 5, 1)
    limiter.spend("1.0")
    limiter.slow(RATE, 6, 7)
    limiter.note_recalled("name")
    assert contents(through_json(state.snapshot())) == contents(state)
    limiter.retime(1, 2)
    limiter.expire("rate sms ", 8)
    limiter.release("1.0")
    claims.drop("key", "slot")
    state.job_names.add(["name"])
    state.job_names.forget("name")
    assert as_json(state.take_changes()) == [
        ["ask", "key", "slot", STORED_ASK, "signal", True, False, 4],
        ["permit", "key", "slot"],
        ["spend", "key", "slot"],
        ["await_permit", STORED_ASK],
        ["give_permit", "1.0"],
        ["pass_permit", *STORED_HOLDER],
        ["count_attempts", STORED_RATE, 5, 1],
        ["spend_permit", "1.0"],
        ["slow", STORED_RATE, 6, 7],
        ["recalled", "name"],
        ["retime_attempts", 1, 2],
        ["expire_attempts", "rate sms ", 8],
        ["end_permit", "1.0"],
        ["unask", "key", "slot"],
        ["know_jobs", ["name"]],
        ["forget_job", "name"],
    ]
    assert not (limiter.usage or limiter.held or claims.by_key or claims.by_token)


@pytest.mark.parametrize(
    ("message", "stored"),
    [
        (
            Asks([(RATE, 1)], [ASK], ["name"], [ASK], [HOLDER], ["2.0"], ["3.0"], [HOLDER]),
            {"op": "asks", "slowed": [[STORED_RATE, 1]], "held": [STORED_ASK], "recalled": ["name"]}
            | {"asks": [STORED_ASK], "passed": [STORED_HOLDER], "spent": ["2.0"], "released": ["3.0"]}
            | {"unwanted": [STORED_HOLDER]},
        ),
        (Grants([HOLDER], 1), {"op": "grants", "holders": [STORED_HOLDER], "wanted_by": 1}),
        (Recall("name"), {"op": "recall", "job": "name"}),
        (
            Explain(view="{}", reason="why", needs=(RATE,), queue="q", correlation_id="1"),
            {"op": "explain", "view": "{}", "reason": "why", "needs": [STORED_RATE]}
            | {"queue": "q", "correlation_id": "1"},
        ),
    ],
    ids=["asks", "grants", "recall", "explain"],
)
def test_a_message(message, stored):
    assert (json.loads(write_internal(message)), read_internal(json.dumps(stored))) == (stored, message)


def test_what_a_run_sends_and_is_sent():
    report = Report(1, 2, permits=[PermitChange("ask", "slot", "signal", (RATE,), True, 3)])
    stored = {"action": "ask", "slot": "slot", "signal": "signal", "needs": [STORED_RATE], "lasting": True, "millis": 3}
    assert json.loads(write_internal(report))["permits"] == [stored]
    assert read_internal(write_internal(report)) == report
    assert json.loads(write_internal(Notice("key", 1, permits={"slot": "signal"})))["permits"] == {"slot": "signal"}


def test_an_ask_of_format_1_is_never_repeated_as_it_would_lift_the_limit():
    state = through_json([("claim", "old", "id", "name", "1:old", True, False)])
    state.claims.add("key", "slot", ASK, "", True, False, 0)
    permits = Permits(state, effects := Effects(state), 0, 1)
    permits.take_over()
    permits.ask_all_again()
    assert [read_internal(message.text) for _, message in effects.batch.sends] == [Asks(asks=[ASK])]
