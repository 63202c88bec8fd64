"""Outcomes that wait because no queue seems to be bound to them."""

import asyncio

import pytest

from inturn.broker import PublishResult
from inturn.partition import unheard
from inturn.wire.internal import Finish, Report
from tests.machine.driver import Driver, Worker


def test_one_does_not_keep_its_jobs_large_body_in_memory(monkeypatch):
    monkeypatch.setattr(Worker, "should_publish", lambda *_: False)
    driver = Driver()
    driver.receive("key", {"job": "plain", "id": "1", "args": {"text": "x" * 10_000}})
    driver.start(1)
    (launch,) = driver.commit().launches
    driver.machine.handle_internal("key", Report(launch.fence, 1, finish=Finish("succeeded")), driver.now)
    ((_, job, _, _),) = driver.commit().unheard["succeeded.plain"]
    assert (job.id, job.body) == ("1", "")


@pytest.mark.parametrize(
    ("first_result", "heard"),
    [(PublishResult.CONFIRMED, ["a", "b", "c", "d", "e"]), (PublishResult.UNROUTABLE, ["d", "e"])],
)
async def test_those_that_end_while_one_is_tried_follow_in_order(monkeypatch, first_result, heard):
    monkeypatch.setattr(unheard, "WAIT_SECONDS", 0)
    tried, published, settled = asyncio.Queue(), [], []

    def send(seqno, message):
        published.append(message)
        settled.extend([seqno] if seqno else [])

    waiting = unheard.UnheardOutcomes(lambda *each: tried.put_nowait(each), send, settled.extend)
    waiting.add("topic", iter("ab"))
    waiting.add("topic", iter("c"), 1)
    message, on_result = await tried.get()
    waiting.add("topic", iter("d"), 2)
    waiting.add("topic", iter("e"))
    if first_result is PublishResult.UNROUTABLE:
        on_result(first_result)
        message, on_result = await tried.get()
    on_result(PublishResult.CONFIRMED)
    assert ([message, *published], settled, waiting.by_topic) == (heard, [1, 2], {})
