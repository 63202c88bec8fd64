"""Signals and cancels take the control queue, and so can overtake the submits that they are about."""

import orjson
import pytest

from inturn.machine.inquiries import PROBE_WAIT_MS
from inturn.wire.internal import Finish, Report
from tests.machine.driver import Driver

REPLACING = {"job": "plain", "id": "j", "replace": True}


@pytest.fixture
def driver():
    driver = Driver()
    while driver.in_flight:
        driver.deliver(driver.in_flight.pop(0))
    return driver


def signal(driver, value, **fields):
    driver.receive("k", {"op": "signal", "id": "j", "name": "go", "value": value, **fields}, reply_to="replies")
    driver.commit()


def next_probe_returns(driver):
    driver.deliver(driver.in_flight.pop(0))
    driver.commit()


def answers(driver):
    return [each.get("refused") or each["state"] for each in map(orjson.loads, driver.replies)]


def signals_at_the_start(driver):
    driver.start(1)
    return [orjson.loads(each)["value"] for each in driver.commit().launches[0].signals.values()]


@pytest.mark.parametrize("has_token", [True, False])
def test_a_signal_that_found_no_job_takes_no_later_one_with_it(driver, has_token):
    for value in ("too early", "in time"):
        signal(driver, value, token=value if has_token else None)
    next_probe_returns(driver)
    driver.take_over(driver.replayed())
    driver.receive("k", {"job": "plain", "id": "j"})
    assert signals_at_the_start(driver) == ["in time"]


def test_a_signal_that_was_refused_can_be_sent_again_with_its_token(driver):
    signal(driver, "yes", token="t")
    next_probe_returns(driver)
    driver.receive("k", {"job": "plain", "id": "j"})
    for _ in range(2):
        signal(driver, "yes", token="t")
    assert signals_at_the_start(driver) == ["yes"]
    assert answers(driver) == ["not_found", "queued", "queued"]


def test_a_resend_of_a_signal_that_was_dropped_is_refused_too(driver):
    for _ in range(2):
        signal(driver, "yes", token="t")
    next_probe_returns(driver)
    driver.receive("k", {"job": "plain", "id": "j"})
    next_probe_returns(driver)
    assert (answers(driver), signals_at_the_start(driver)) == (["not_found", "not_found"], [])


def test_a_signal_that_has_no_room_to_wait_is_not_kept(driver, monkeypatch):
    monkeypatch.setattr("inturn.machine.inquiries.MAX_INQUIRIES", 0)
    signal(driver, "yes")
    assert (answers(driver), driver.state.early_signals.bytes) == (["busy"], 0)


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_signal_reaches_the_unread_replacement_of_a_job_that_has_ended(driver, is_replaced):
    driver.receive("k", REPLACING | {"token": "1"})
    driver.start(1)
    driver.machine.handle_internal("k", Report(driver.commit().launches[0].fence, 1, finish=Finish("succeeded")), 0)
    driver.commit()
    driver.in_flight.clear()
    signal(driver, "yes")
    if is_replaced:
        driver.receive("k", REPLACING | {"token": "2"})
        assert signals_at_the_start(driver) == ["yes"]
    next_probe_returns(driver)
    assert (answers(driver), driver.state.early_signals.bytes) == (["running" if is_replaced else "conflict"], 0)


def test_a_cancel_that_was_answered_spares_a_later_replacement(driver):
    driver.receive("k", REPLACING | {"token": "1"})
    driver.receive("other", {"op": "status", "id": "unseen"}, reply_to="replies")
    driver.receive("k", {"op": "cancel", "id": "j"}, reply_to="replies")
    driver.pass_time(PROBE_WAIT_MS + 1)
    driver.commit()
    assert "cancelled" in answers(driver)
    for _ in range(len(driver.in_flight)):
        next_probe_returns(driver)
    driver.receive("k", REPLACING | {"token": "2"})
    assert driver.state.lanes.holds("k", "j")


def test_each_job_that_ends_under_one_id_has_its_own_follower(driver):
    for token in "12":
        driver.receive("k", REPLACING | {"job": "careful", "token": token})
        driver.start(1)
        report = Report(driver.commit().launches[0].fence, 1, finish=Finish("succeeded"))
        driver.machine.handle_internal("k", report, driver.now)
    driver.commit()
    while driver.in_flight:
        driver.deliver(driver.in_flight.pop(0))
    assert driver.machine.job_count == 2
