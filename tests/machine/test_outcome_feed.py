"""Outcomes on their way from the journal to an exchange to which a queue may be bound or not."""

import asyncio
import random

import orjson
import pytest

from inturn.broker import PublishResult
from inturn.machine import outcome_message, read_bundle
from inturn.machine.outcome_messages import write_bundle
from inturn.partition import outcome_feed
from inturn.partition.outcome_feed import OutcomeFeed, OutcomeSampler
from inturn.wire.internal import Finish, Report
from tests.machine.driver import Driver
from tests.support.signals import PATIENCE

TOPICS = ("succeeded.a", "failed.a", "succeeded.b")


@pytest.mark.parametrize("text", ["short", "x" * 50_000], ids=["short", "long"])
def test_the_next_owner_finds_them_whole_and_in_order_in_small_bundles(text):
    driver, keys = Driver(), [f"\N{SNOWMAN}{number}" for number in range(150)]
    for key in keys:
        driver.receive(key, {"job": "plain", "id": "1", "args": {"text": text}})
    driver.start(len(keys))
    expected = []
    for number, launch in enumerate(driver.commit().launches):
        state, result, error = ("succeeded", ["\xe9" * 1_000], None) if number % 9 else ("failed", None, 'No "space".')
        finish = Finish(state, result and orjson.dumps(result).decode(), error)
        driver.machine.handle_internal(launch.key, Report(launch.fence, 1, finish=finish), driver.now)
        expected.append((f"{state}.plain", keys[number], result, error))
    driver.commit()
    bundles = [each for each in driver.replayed().outbox.messages.values() if each.to == "outcome_bundle"]
    messages = [outcome_message(row) for each in bundles for row in read_bundle(each)]
    outcomes = [(message.key, orjson.loads(message.body)) for message in messages]
    assert [(topic, each["key"], each["result"], each["error"]) for topic, each in outcomes] == expected
    assert len(expected) == len(keys) and len(bundles) < 5 and max(len(each.text) for each in bundles) < 250_000


class Scene:
    """A feed whose publishes are routed in order, and answered in any."""

    def __init__(self):
        self.sampler, self.bound, self.published, self.unanswered = OutcomeSampler(), set(), [], []
        self.heard, self.owed, self.settled, self.ids_of, self.count = [], [], [], {}, 0
        self.has_published = asyncio.Event()
        self.feed = OutcomeFeed(self.sampler, self.publish, self.settle)

    def publish(self, message, on_result):
        self.published.append(job_id := int(orjson.loads(message.body)["id"]))
        self.heard += [job_id] * (is_routed := message.key in self.bound)
        # Another listener's queue may be full.
        taken = PublishResult.CONFIRMED if job_id % 3 else PublishResult.REJECTED
        self.unanswered.append((job_id, on_result, taken if is_routed else PublishResult.UNROUTABLE))
        self.has_published.set()

    def settle(self, seqnos):
        self.settled += seqnos
        ids = {job_id for seqno in seqnos for job_id in self.ids_of[seqno]}
        assert ids.isdisjoint(each[0] for each in self.unanswered) and ids.intersection(self.owed) <= set(self.heard)

    def end(self, topics, result=None):
        ids = self.ids_of[seqno := len(self.ids_of)] = range(self.count, self.count + len(topics))
        rows = [(topic, "key", str(n), result, None, "", None) for topic, n in zip(topics, ids, strict=True)]
        self.count += len(topics)
        self.owed += [int(row[2]) for row in rows if row[0] in self.bound]
        self.feed.add(seqno, write_bundle(rows))

    def answer(self, place=0):
        _, on_result, result = self.unanswered.pop(place)
        on_result(result)

    def finish(self):
        self.feed.hurry()
        while self.unanswered:
            assert not self.feed.is_idle
            self.answer()
        assert self.feed.is_idle and sorted(self.settled) == list(self.ids_of)


async def test_a_queue_gets_those_that_end_after_it_is_bound_once_and_in_order():
    for seed in range(300):
        rng, scene = random.Random(seed), Scene()
        for _ in range(60):
            if (chance := rng.random()) < 0.04:
                scene.bound.add(rng.choice(TOPICS))
            elif chance < 0.1:
                scene.sampler.unheard = dict.fromkeys(scene.sampler.unheard, 0.0)
            elif chance < 0.4:
                scene.end(rng.choices(TOPICS, k=rng.randrange(1, 4)))
            elif scene.unanswered:
                scene.answer(rng.randrange(len(scene.unanswered)))
        scene.finish()
        assert scene.heard == sorted(set(scene.heard)) and set(scene.owed) <= set(scene.heard), seed


@pytest.fixture
async def unheard(monkeypatch):
    """A feed that has found no queue for any routing key, and has just taken a sample."""
    monkeypatch.setattr(outcome_feed, "SAMPLE_SECONDS", 3_600)
    monkeypatch.setattr(outcome_feed, "WAIT_SECONDS", 0.001)
    scene = Scene()
    for _ in range(2):
        scene.end(TOPICS)
        while scene.unanswered:
            scene.answer()
    assert scene.published == list(range(6))
    scene.published.clear()
    scene.has_published.clear()
    return scene


@pytest.mark.parametrize("until", ["time is up", "they are large", "one may be heard"])
async def test_with_no_listener_they_wait_and_one_of_each_routing_key_is_published(unheard, until):
    for _ in range(100):
        unheard.end(TOPICS)
    assert not unheard.published
    if until == "time is up":
        await asyncio.wait_for(unheard.has_published.wait(), PATIENCE)
    elif until == "they are large":
        unheard.end(TOPICS[:1], f'"{"x" * 300_000}"')
    else:
        unheard.end(["expired.a"])
    assert unheard.published == [6, 7, 8]
    unheard.finish()
    assert unheard.published[3:] == [306] * (until == "one may be heard")


async def test_none_waits_once_the_partition_is_leaving(unheard):
    unheard.feed.hurry()
    unheard.end(TOPICS[:1])
    assert unheard.published == [6]
