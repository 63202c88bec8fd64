"""Finding and cancelling many jobs, wherever they are."""

import orjson
import pytest

from inturn import InvalidRequest
from inturn.machine.bulk import CANCEL_WAIT_MS
from inturn.testing import TestApp
from tests.machine.driver import Driver
from tests.scheduling.shop import counts, ids, shop, submit


@pytest.mark.usefixtures("anywhere")
def test_it_counts_first_and_then_cancels_just_the_matches_in_every_state():
    app, started = shop()
    with TestApp(app, concurrency=2) as test:
        submit(test, 40, prefix="two", args={"version": "2"})
        submit(test, 30, prefix="three", args={"version": "3"})
        submit(test, 20, key="lane", prefix="lane", args={"version": "2"})
        submit(test, 5, job="other", prefix="other", args={"version": "2"})
        submit(test, 3, prefix="later", args={"version": "2"}, delay="1h")
        submit(test, 1, prefix="kept", args={"version": "3"}, delay="1h")
        test.crash()
        begun = set(ids(started))

        assert test.cancel_where(job="bulk", args={"version": 2}, dry_run=True).count == 63
        assert counts(test)["queued"] == 93
        report = test.cancel_where(job="bulk", args={"version": "2"})
        assert (report.count, report.unread, report.unchecked) == (63, False, 0)
        test.submit("bulk", key="after", id="after", args={"version": "2"})
        test.advance("2h")
        assert test.job("lane", "lane19").state == test.job("later2", "later2").state == "cancelled"
    kinds = sorted(job_id.rstrip("0123456789") for job_id in set(ids(started)) - begun)
    assert set(kinds) == {"after", "kept", "other", "three"}
    assert len([job_id for job_id in set(ids(started)) if job_id.startswith(("other", "three"))]) == 35


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({"tenant": "acme"}, 32),
        ({"tenant": "acme", "state": "scheduled"}, 2),
        ({"state": "running"}, 1),
        ({"key": "lane"}, 20),
        ({"job": "other"}, 0),
        ({"args": {"version": "1"}}, 0),
    ],
)
def test_each_filter_narrows_it(filters, count):
    with TestApp(shop()[0], concurrency=1) as test:
        submit(test, 20, key="lane", prefix="lane")
        submit(test, 30, tenant="acme")
        submit(test, 2, prefix="later", tenant="acme", delay="1h")
        assert test.cancel_where(**filters).count == count
        assert test.cancel_where(**filters).count == (1 if filters == {"state": "running"} else 0)


def test_it_needs_a_filter():
    with TestApp(shop()[0]) as test, pytest.raises(InvalidRequest, match="not every job"):
        test.cancel_where(args={})


@pytest.mark.usefixtures("anywhere")
def test_every_job_is_counted_and_listed_once():
    with TestApp(shop()[0], concurrency=1) as test:
        jobs = submit(test, 130) + submit(test, 130, key="lane", prefix="lane")
        submit(test, 130)
        listed, after = [], None
        while not listed or after:
            page = test.wait(test.client.jobs(limit=50, after=after))
            listed, after = listed + page.jobs, page.next
        assert [(job.key, job.id) for job in listed] == sorted((job.key, job.id) for job in jobs)
        assert counts(test)["queued"] == 259


def ask_to_cancel(driver, **fields):
    driver.in_flight.clear()
    driver.receive("", {"op": "cancel_where", "job": "plain", **fields}, reply_to="replies")
    driver.commit()
    return driver.in_flight.pop() if driver.in_flight else None


def test_it_catches_what_was_confirmed_but_not_read_also_through_a_takeover_and_nothing_later():
    driver = Driver()
    probe = ask_to_cancel(driver)
    driver.receive("a", {"job": "plain", "id": "unread"})
    driver.pass_time(CANCEL_WAIT_MS)
    driver.commit()
    assert [(reply["count"], reply["unread"]) for reply in map(orjson.loads, driver.replies)] == [(1, True)]

    driver.take_over(driver.replayed())
    driver.receive("b", {"job": "plain", "id": "unread"})
    driver.receive("c", {"job": "plain", "id": "urgent", "urgent": True})
    driver.deliver(probe)
    driver.receive("d", {"job": "plain", "id": "later"})
    driver.pass_time(1)
    driver.start(10)
    assert [launch.job.id for launch in driver.commit().launches] == ["urgent", "later"]


def test_no_match_starts_while_a_large_cancel_is_under_way(monkeypatch):
    monkeypatch.setattr("inturn.machine.bulk._PER_TICK", 3)
    driver = Driver()
    for number in range(20):
        driver.receive(f"k{number}", {"job": "plain"})
    driver.deliver(ask_to_cancel(driver))
    driver.pass_time(1)
    assert driver.machine.job_count == 17
    driver.start(10)
    while not driver.replies:
        driver.pass_time(1)
        driver.commit()
    assert (driver.launches, orjson.loads(driver.replies[0])["count"]) == ([], 20)


def test_a_request_that_waited_past_its_expiry_cancels_nothing():
    driver = Driver()
    driver.receive("k", {"job": "plain"})
    ask_to_cancel(driver, expires="2020-01-01T00:00:00Z")
    driver.pass_time(1)
    assert (driver.machine.job_count, orjson.loads(driver.replies[0])["expired"]) == (1, True)
