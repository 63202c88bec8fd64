"""Each cap holds. The largest are lowered where they are used, so that reaching them takes no time."""

import orjson
import pytest

from inturn.machine.events import Bad, read_event
from inturn.wire import limits
from inturn.wire.envelope import KIND_HEADER, Delivery, Properties
from inturn.wire.internal import Finish, Report
from tests.machine.driver import START, Driver, through_json

HOUR = 3_600_000


@pytest.fixture
def driver():
    return Driver()


def refusals(driver):
    driver.commit()
    return [answer["refused"] for answer in map(orjson.loads, driver.replies) if "refused" in answer]


def started(driver, key):
    driver.receive(key, {"job": "plain", "id": "1"})
    driver.start(1)
    return driver.commit().launches[0]


def test_an_id_is_remembered_for_24_hours_of_uptime(driver):
    driver.pass_time(0)
    assert driver.run_to_end("key", "1")
    driver.pass_time(12 * HOUR)
    driver.commit()
    driver.now += 1000 * HOUR
    driver.take_over(through_json(driver.state.snapshot()))
    driver.pass_time(0)
    driver.pass_time(12 * HOUR)
    assert not driver.run_to_end("key", "1")
    driver.pass_time(60_000)
    assert driver.run_to_end("key", "1")


def test_the_last_50_000_ids_are_remembered_and_their_results_take_bounded_room(driver):
    total = limits.REMEMBERED_IDS + 1_000
    for number in range(total):
        driver.state.recent.remember(f"key\0{number}", "succeeded", 0, '["plain",1,2]')
    recent = driver.state.recent
    assert len(recent.outcomes) == limits.REMEMBERED_IDS
    assert not driver.run_to_end("key", str(total - limits.REMEMBERED_IDS))
    assert driver.run_to_end("key", "0")
    for number in range(12):
        driver.run_to_end("large", str(number), Finish("succeeded", f'"{"x" * (limits.MAX_RESULT - 2)}"'))
        assert sum(map(len, recent.details.values())) <= limits.KEPT_RESULT_BYTES
    driver.receive("large", {"op": "result", "id": "0"}, reply_to="replies")
    driver.commit()
    assert orjson.loads(driver.replies[-1])["forgotten"]


def nested(depth):
    return b'{"job":"plain","args":{"a":' + b"[" * (depth - 2) + b"]" * (depth - 2) + b"}}"


def padded(size):
    return b'{"job":"plain"}'.ljust(size)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        (limits.MAX_BODY, lambda size: ("key", padded(size), {})),
        (limits.MAX_BODY, lambda size: ("vendor/1", bytes(size), {KIND_HEADER: "callback"})),
        (limits.MAX_DEPTH, lambda depth: ("key", nested(depth), {})),
        (limits.MAX_KEY_BYTES, lambda size: ("queue", padded(0), {"x-inturn-key": "k" * size})),
        (limits.MAX_ID_BYTES, lambda size: ("key", orjson.dumps({"job": "plain", "id": "i" * size}), {})),
        (limits.MAX_NAME_BYTES, lambda size: ("key", orjson.dumps({"job": "n" * size}), {})),
        (limits.MAX_DELAY_MS, lambda millis: ("key", orjson.dumps({"job": "plain", "delay": f"{millis}ms"}), {})),
        (limits.MAX_PAGE, lambda size: ("", orjson.dumps({"op": "find", "limit": size}), {})),
    ],
    ids=["body", "callback", "depth", "key", "id", "name", "delay", "page"],
)
def test_a_message_is_taken_at_its_limit_and_refused_past_it(limit, message):
    def is_refused(amount):
        key, body, headers = message(amount)
        return isinstance(read_event(Delivery(1, False, key, body, Properties(headers=headers)), START), Bad)

    assert (is_refused(limit), is_refused(limit + 1)) == (False, True)


def test_a_partition_is_full_once_even_the_entries_of_overflowed_jobs_fill_the_memory():
    driver = Driver(memory=1_000_000)
    while not driver.machine.is_full:
        driver.receive("key", {"job": "plain"})
        driver.commit()
    assert 2_000 < driver.machine.job_count < 5_000


@pytest.mark.parametrize("delay", [None, "1s", "1h"], ids=["unconfirmed lots", "held", "in the outbox"])
def test_a_partition_is_full_at_its_budget_of_bytes(delay):
    driver = Driver(memory=400_000)
    for _ in range(12 if delay is None else 10):
        assert not driver.machine.is_full
        driver.receive("key", {"job": "plain", "args": {"text": "x" * 10_000}, "delay": delay})
    assert driver.machine.is_full


def test_a_delayed_job_past_the_cap_goes_to_the_dead_queue(driver, monkeypatch):
    monkeypatch.setattr("inturn.machine.admission.MAX_SCHEDULED", 3)
    for _ in range(5):
        driver.receive("key", {"job": "plain", "delay": "1h"})
    assert [message.to for _, message in driver.commit().sends].count("dead") == 2
    assert len(driver.state.delays.stubs) == 3


def test_a_job_keeps_its_latest_watchers_and_tells_the_others(driver):
    for number in range(limits.MAX_WATCHERS_PER_JOB + 5):
        driver.receive("key", {"job": "plain", "id": "1"}, reply_to=f"replies-{number}")
    (watchers,) = driver.state.waiters.watchers.values()
    assert len(watchers) == limits.MAX_WATCHERS_PER_JOB
    assert "replies-5" in watchers[0]
    told = {message.key: message.body for _, message in driver.commit().sends if message.to == "reply"}
    assert list(told) == [f"replies-{number}" for number in range(5)]
    assert all(b'"refused":"busy"' in body for body in told.values())


def test_inquiries_past_the_cap_are_refused(driver, monkeypatch):
    monkeypatch.setattr("inturn.machine.inquiries.MAX_INQUIRIES", 3)
    for number in range(5):
        driver.receive("key", {"op": "cancel", "id": number}, reply_to="replies")
    assert (len(driver.state.waiters.inquiries), refusals(driver)) == (3, ["busy"] * 2)


def test_pauses_past_the_cap_are_refused(driver, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAUSED_KEYS", 3)
    for number in range(5):
        driver.receive(f"key-{number}", {"op": "pause"}, reply_to="replies")
    assert (len(driver.state.keys.paused), refusals(driver)) == (3, ["busy"] * 2)


def test_a_job_whose_memo_is_past_the_cap_fails(driver, monkeypatch):
    monkeypatch.setattr("inturn.machine.scheduler.MAX_MEMOS", 3)
    for key in "abcde":
        driver.machine.handle_internal(key, Report(started(driver, key).fence, 1, memo="1"), driver.now)
    assert list(driver.state.keys.memos) == list(driver.state.lanes.active) == list("abc")


def test_a_job_keeps_no_more_signals_than_it_may_have_steps(driver, monkeypatch):
    monkeypatch.setattr("inturn.wire.limits.MAX_STEPS", 3)
    started(driver, "key")
    for name in "abcde":
        driver.receive("key", {"op": "signal", "name": name})
    assert list(driver.state.lanes.active["key"].signals) == list("abc")


def test_waiters_past_a_mailboxs_cap_are_refused(driver):
    for number in range(limits.MAX_WAITERS_PER_MAILBOX + 2):
        driver.receive("vendor/1", {"op": "expect"}, reply_to=f"replies-{number}")
    assert len(driver.state.mailboxes.waiting["vendor/1"]) == limits.MAX_WAITERS_PER_MAILBOX
    assert refusals(driver) == ["busy"] * 2


def test_full_mailboxes_send_callbacks_to_the_dead_queue_until_the_old_ones_go(driver, monkeypatch):
    monkeypatch.setattr("inturn.machine.callbacks.MAILBOX_BYTES", 30_000)
    for serial in range(5):
        driver.receive(f"vendor/{serial}", b"x" * 10_000, headers={KIND_HEADER: "callback"})
    assert [message.to for _, message in driver.commit().sends] == ["dead"] * 2
    driver.pass_time(limits.CALLBACK_KEPT_MS - 1)
    assert len(driver.state.mailboxes.answers) == 3
    driver.pass_time(1_000)
    assert (driver.state.mailboxes.answers, driver.state.mailboxes.bytes) == ({}, 0)
