import pytest

from tests.machine.driver import Driver


@pytest.fixture
def driver():
    """With a delayed job on key "k" whose start is reserved and committed."""
    driver = Driver()
    for message in driver.in_flight:
        driver.deliver(message)
    driver.receive("k", {"job": "plain", "id": "later", "delay": "1s"})
    driver.pass_time(900)
    assert driver.commit().reserved
    return driver


def started_at_once(driver, millis):
    driver.pass_time(millis)
    driver.start(10)
    return [launch.job.id for launch in driver.machine.take(committed=True).launches]


def test_a_reserved_job_starts_when_due_with_no_further_commit_and_not_before(driver):
    assert started_at_once(driver, 99) == []
    assert started_at_once(driver, 2) == ["later"]
    assert driver.commit().launches == []


@pytest.mark.parametrize(
    "message",
    [
        {"op": "cancel", "id": "later"},
        {"op": "pause"},
        {"op": "pause_app"},
        {"job": "plain", "id": "later", "delay": "1h", "replace": True},
        {"job": "plain", "id": "sooner"},
        {"job": "plain", "id": "sooner", "delay": "10ms"},
    ],
    ids=str,
)
def test_whatever_should_go_first_withdraws_the_reservation(driver, message):
    driver.receive("k", message)
    driver.commit()
    assert not driver.replayed().delays.reserved
    assert started_at_once(driver, 101) == []


def test_a_new_owner_takes_a_reserved_job_to_be_running(driver):
    fence = driver.state.delays.reserved["k"].fence
    driver.take_over(driver.replayed())
    assert started_at_once(driver, 101) == []
    assert driver.commit().launches == []
    assert driver.state.lanes.active["k"].fence == fence
