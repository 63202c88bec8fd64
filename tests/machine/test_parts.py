from random import Random

import orjson
import pytest

from inturn.client.dead_letters import read_letter
from inturn.wire.envelope import Delivery, Message
from inturn.wire.parts import Joiner, split
from tests.machine.driver import Driver


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr("inturn.wire.parts.PART_BYTES", 7)


def job(job_id):
    return Message("", "key", orjson.dumps({"job": "plain", "id": job_id, "args": {"text": "naïve \N{SNOWMAN}"}}))


def test_parts_are_joined_in_any_order_through_repeats_and_changes_of_owner():
    for seed in range(20):
        rng, driver, joiner, wholes = Random(seed), Driver(), Joiner(), set()
        parts = [*split(job("1")), *split(job("2"))]
        parts += rng.sample(parts, 4)
        rng.shuffle(parts)
        for part in parts:
            driver.deliver(part)
            driver.commit()
            driver.take_over(driver.replayed())
            if whole := joiner.add(Delivery(1, False, part.key, part.body, part.properties)):
                wholes.add(whole.body)
        assert wholes == {job("1").body, job("2").body}
        assert {each.body.encode() for each in driver.state.lanes.queue_of("key")} == wholes


def test_parts_of_a_message_that_never_becomes_whole_are_dropped_with_a_warning():
    driver = Driver()
    driver.deliver(split(job("1"))[0])
    driver.machine.unread = 1
    for _ in range(3):
        driver.pass_time(7_200_000)
    assert driver.state.incomplete.bodies
    driver.machine.unread = 0
    for _ in range(2):
        driver.pass_time(7_200_000)
    assert not driver.state.incomplete.bodies
    assert [line.event for line in driver.commit().logs] == ["incomplete_message_dropped"]


def test_parts_that_are_left_over_go_also_where_work_never_stops_for_long():
    driver = Driver()
    driver.deliver(split(job("1"))[0])
    for minute in range(200):
        driver.machine.unread = int(minute % 10 == 0)
        driver.pass_time(60_000)
        assert driver.state.incomplete.bodies or minute > 60
    assert not driver.state.incomplete.bodies


def test_a_stray_part_in_the_dead_queue_shows_nothing_of_its_body():
    """What marks a secret may be in another part."""
    part = split(Message("", "key", b"hunter2, and then its type"))[0]
    letter = read_letter(Delivery(1, False, part.key, part.body, part.properties))
    assert (letter.body, letter.retryable) == ("(part 1 of 4 of a large message)", False)
