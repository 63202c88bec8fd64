"""Outcomes that wait because no queue seems to be bound to them."""

import asyncio

import orjson
import pytest

from inturn.broker import PublishResult
from inturn.machine import unbundled
from inturn.partition import outcome_feed
from inturn.partition.outcome_feed import OutcomeFeed, OutcomeSampler
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Finish, Report
from tests.machine.driver import Driver, Worker

TOPIC = "succeeded.plain"


def stored_outcomes(finishes, text):
    """What the next owner finds in the outbox once jobs have ended like this, all in one commit."""
    driver = Driver()
    for number in range(len(finishes)):
        driver.receive(f"n\N{SNOWMAN}{number}", {"job": "plain", "id": "1", "args": {"text": text}})
    driver.start(len(finishes))
    for launch, finish in zip(driver.commit().launches, finishes, strict=True):
        driver.machine.handle_internal(launch.key, Report(launch.fence, 1, finish=finish), driver.now)
    driver.commit()
    return [each for each in driver.replayed().outbox.messages.values() if each.to.startswith("outcome")]


@pytest.mark.parametrize("text", ["short", "x" * 50_000], ids=["short", "long"])
def test_they_are_journaled_in_small_bundles_that_give_the_same_messages(monkeypatch, text):
    finishes = [Finish("succeeded", orjson.dumps([n, "\xe9" * 1_000]).decode()) for n in range(150)]
    finishes += [Finish("failed", error='No "space".')] * 2
    one_by_one = stored_outcomes(finishes, text)
    monkeypatch.setattr(Worker, "should_publish", lambda *_: False)
    bundles = stored_outcomes(finishes, text)
    assert [message for each in bundles for message in unbundled(each)] == one_by_one
    assert len(bundles) < 8 < len(one_by_one) and max(len(each.text) for each in bundles) < 250_000


def bundle(keys, result=None):
    rows = [[key, "1", result, None, "", None] for key in keys]
    return Outgoing("outcome_bundle", TOPIC, orjson.dumps(rows).decode(), {})


class Feed:
    def __init__(self):
        self.published, self.settled, self.heard = asyncio.Queue(), [], ""
        self.feed = OutcomeFeed(OutcomeSampler(), lambda *each: self.published.put_nowait(each), self.settled.extend)

    async def confirm(self):
        message, on_result = await self.published.get()
        self.heard += orjson.loads(message.body)["key"]
        on_result(PublishResult.CONFIRMED)


@pytest.mark.parametrize(
    ("first_result", "heard"), [(PublishResult.CONFIRMED, "bcdef"), (PublishResult.UNROUTABLE, "def")]
)
async def test_those_that_end_while_one_is_tried_follow_in_order(monkeypatch, first_result, heard):
    monkeypatch.setattr(outcome_feed, "WAIT_SECONDS", 0)
    test = Feed()
    test.feed.add(1, bundle("ab"))
    test.feed.add(2, *unbundled(bundle("c")))
    _, on_result = await test.published.get()
    test.feed.add(3, bundle("d"))
    test.feed.add(4, bundle("ef"))
    on_result(first_result)
    while test.heard != heard[:-1]:
        await test.confirm()
        assert heard.startswith(test.heard)
    assert (test.settled, test.feed.is_idle) == ([1, 2, 3], False)
    await test.confirm()
    assert (test.heard, test.settled, test.feed.is_idle) == (heard, [1, 2, 3, 4], True)


async def test_large_ones_do_not_wait():
    test = Feed()
    test.feed.add(1, bundle("a"))
    assert test.published.empty()
    test.feed.add(2, bundle("b", f'"{"x" * 300_000}"'))
    assert test.published.qsize() == 1
