"""The limiter when its clock, its messages or its journal fail it."""

from inturn.machine import State
from inturn.machine.limiter import AUDIT_MS
from inturn.wire.internal import Finish, Report
from inturn.wire.submission import Job
from tests.machine.driver import Driver


def settle(driver, millis=0):
    """Returns the launches."""
    driver.pass_time(millis)
    for _ in range(8):
        driver.start(100)
        driver.machine.tick(driver.now)
        driver.commit()
        driver.confirm()
        while driver.in_flight:
            driver.deliver(driver.in_flight.pop(0))
    launches, driver.launches = driver.launches, []
    return launches


def finish(driver, launch):
    driver.machine.handle_internal(launch.key, Report(launch.fence, 1, finish=Finish("succeeded")), driver.now)


def test_a_rate_goes_on_at_once_after_a_clock_that_was_an_hour_ahead_is_corrected():
    for changes_hands in (False, True):
        driver = Driver()
        driver.now += 3_600_000
        for key in "abc":
            driver.receive(key, {"job": "paced"})
        (launch,) = settle(driver)
        finish(driver, launch)
        assert settle(driver) == []
        driver.now -= 3_600_000
        if changes_hands:
            driver.take_over(driver.replayed())
        assert settle(driver) == []
        assert len(settle(driver, 3_010)) == 1


def test_asks_and_releases_that_were_lost_are_made_good():
    driver = Driver()
    for key in "ab":
        driver.receive(key, {"job": "limited", "args": {"n": 1}})
    for _ in range(2):
        driver.start(100)
        driver.commit()
        driver.in_flight.clear()
        assert settle(driver, 1) == settle(driver, 1) == []
        (launch,) = [each for _ in range(3) for each in ([] if driver.state.lanes.active else settle(driver, AUDIT_MS))]
        finish(driver, launch)


def test_permits_of_format_1_are_counted_and_given_back():
    state = State()
    state.lanes.add("old", Job("1", "limited", '{"args":{"n":1}}', 0))
    state.lanes.start("old", "1", 7, "worker", 30_000, 0)
    state.lanes.add("next", Job("1", "limited", '{"args":{"n":1}}', 0))
    state.apply(
        [
            ["limit", "limited", 1, None, 0],
            ["grant", "limited", "1:old", "old"],
            ["line_up", "limited", "2:next", "next"],
            ["claim", "old", "1", "limited", "1:old", True, True],
            ["claim", "next", "1", "limited", "2:next", True, False],
        ]
    )
    driver = Driver()
    driver.take_over(state)
    assert settle(driver) == []
    driver.machine.handle_internal("old", Report(7, 1, finish=Finish("succeeded")), driver.now)
    assert [launch.key for launch in settle(driver)] == ["next"]
    assert not state.former_limiters.by_job


def test_one_values_backlog_stays_in_the_overflow_and_holds_up_no_other():
    driver = Driver(memory=200_000)
    for number in range(600):
        driver.receive(f"k{number}", {"job": "racked", "args": {"n": 1}})
    driver.receive("other", {"job": "racked", "args": {"n": 2}})
    launches = [each for _ in range(5) for each in settle(driver)]
    assert sorted(launch.key for launch in launches) == ["k0", "other"]
    assert driver.state.overflow.count > 500
    assert len(driver.state.limiter.waiting) == 16


def test_nothing_is_kept_for_an_idle_value():
    driver = Driver()
    for number in range(50):
        driver.receive(f"k{number}", {"job": "racked", "args": {"n": number}})
    for launch in settle(driver):
        finish(driver, launch)
    settle(driver)
    assert len(driver.state.limiter.usage) == 50
    settle(driver, 2_000)
    for part in (driver.state.limiter, driver.state.claims, driver.machine._limiter, driver.machine._permits):
        assert [name for name, held in vars(part).items() if isinstance(held, dict | set) and held] == []
    assert driver.machine._limiter.timers.earliest() is None
