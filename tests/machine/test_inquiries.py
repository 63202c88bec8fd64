import orjson

from inturn.machine.inquiries import PROBE_WAIT_MS
from tests.machine.driver import Driver


def ask(driver):
    driver.receive("key", {"op": "status", "id": "unseen"}, reply_to="replies")


def answers_after(driver, millis):
    driver.replies.clear()
    driver.pass_time(millis)
    driver.commit()
    return [answer.get("refused") or answer["state"] for answer in map(orjson.loads, driver.replies)]


def read_the_backlog(driver):
    while driver.in_flight:
        driver.deliver(driver.in_flight.pop(0))


def test_only_the_first_question_waits_for_a_long_backlog():
    driver = Driver()
    read_the_backlog(driver)
    ask(driver)
    assert answers_after(driver, PROBE_WAIT_MS - 1) == []
    assert answers_after(driver, 2) == ["queued"]
    ask(driver)
    assert answers_after(driver, 0) == ["queued"]

    read_the_backlog(driver)
    ask(driver)
    assert answers_after(driver, 0) == []
    read_the_backlog(driver)
    assert answers_after(driver, 0) == ["not_found"]


def test_a_slow_takeover_is_not_taken_for_a_backlog():
    driver = Driver()
    driver.pass_time(10 * PROBE_WAIT_MS)
    ask(driver)
    assert answers_after(driver, 0) == []
    read_the_backlog(driver)
    assert answers_after(driver, 0) == []
    read_the_backlog(driver)
    assert answers_after(driver, 0) == ["not_found"]
