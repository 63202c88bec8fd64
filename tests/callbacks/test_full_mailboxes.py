"""On the bare machine, with the mailboxes' cap lowered to ten bodies."""

import orjson
import pytest

from inturn.wire.envelope import KIND_HEADER
from inturn.wire.limits import CALLBACK_KEPT_MS
from tests.machine.driver import Driver, contents

CAP = 100_000
BODY = "x" * (CAP // 10)


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr("inturn.machine.callbacks.MAILBOX_BYTES", CAP)
    return Driver()


def replies_to(driver, serial, body, **properties):
    driver.replies.clear()
    driver.receive(f"vendor/{serial}", body, **properties)
    driver.commit()
    return [orjson.loads(reply) for reply in driver.replies]


def deliver(driver, serial, body=BODY):
    return replies_to(driver, serial, body.encode(), headers={KIND_HEADER: "callback"}, reply_to="sender")[-1]


def ask(driver, serial, op="expect", queue="waiter"):
    return replies_to(driver, serial, {"op": op}, reply_to=queue)


def test_with_the_mailboxes_full_a_waiter_can_reconnect_and_the_first_callback_wins(driver):
    ask(driver, "awaited")
    assert [deliver(driver, serial).get("refused") for serial in range(11)] == [None] * 10 + ["busy"]

    assert ask(driver, "awaited", "withdraw") + ask(driver, "awaited", queue="reconnected") == []
    assert deliver(driver, "awaited") == {"first": True}
    assert deliver(driver, "awaited", "second") == {"first": False}
    driver.take_over(driver.replayed())
    assert ask(driver, "awaited", queue="reconnected again")[0]["body"] == BODY


def test_the_oldest_answers_that_went_to_a_waiter_make_room_and_still_win(driver):
    for serial in range(40):
        ask(driver, serial)
        assert deliver(driver, serial) == {"first": True}
        assert driver.state.mailboxes.bytes < 1.2 * CAP
    assert deliver(driver, "early") == {"first": True}

    assert [ask(driver, serial)[0]["body"] for serial in (38, 39, "early")] == [BODY] * 3
    assert deliver(driver, 0, "second") == {"first": False}
    assert "too full to keep it" in ask(driver, 0)[0]["error"]
    assert contents(driver.replayed().mailboxes) == contents(driver.state.mailboxes)
    driver.pass_time(CALLBACK_KEPT_MS + 1_000)
    assert driver.state.mailboxes.bytes == 0
    assert [deliver(driver, serial).get("refused") for serial in range(11)] == [None] * 10 + ["busy"]


def test_waits_are_refused_at_twice_the_cap(driver):
    refused = [reply["refused"] for serial in range(700) for reply in ask(driver, serial)]
    assert set(refused) == {"busy"}
    assert 2 * CAP <= driver.state.mailboxes.bytes < 2 * CAP + 1_000
