"""What an account that may write only to `<app>.jobs` can make a worker do."""

import orjson
import pytest

from inturn import App, Context, InturnError
from inturn.machine.events import DELAYED_HEADER, SEAL_HEADER
from inturn.testing import TestApp
from inturn.wire.envelope import Message, Properties
from inturn.wire.parts import split
from inturn_topology.names import is_reserved
from inturn_topology.plan import plan
from tests.formats import stored
from tests.formats.app import build

NOTE = {"job": "note", "id": "forged", "args": {"text": "forged"}}
ITEM = {"job": "inturn.item.sms", "id": "forged", "args": {"item": "+100", "run": "r", "index": 0}}
WAITER = {"x-inturn-waiter": '["k", "", "note"]'}


@pytest.fixture
def test():
    app, ran = App("fleet", partitions=1), []

    @app.job
    async def note(text: str = "", outcome: object = None) -> None:
        ran.append(text)

    @app.job
    async def nap(ctx: Context) -> None:
        await ctx.sleep("1d")

    with TestApp(app) as test:
        test.ran = ran
        yield test


def publish(test, key, body, exchange=None, **properties):
    message = Message(exchange or test.app.names.jobs, key, orjson.dumps(body), Properties(**properties))
    test._harness.broker.publish(message)
    test.advance("1s")


@pytest.mark.parametrize(
    ("key", "body", "properties", "words"),
    [
        ("k", {"op": "cancel", "id": "1"}, {}, "only jobs"),
        ("k", {"op": "pause"}, {}, "only jobs"),
        ("k", {"op": "cancel_where", "job": "nap"}, {}, "only jobs"),
        ("inturn.ring.0", {"op": "pause_app"}, {}, "only jobs"),
        ("inturn.ring.0", {"op": "stats"}, {"reply_to": "mine"}, "only jobs"),
        ("other", NOTE | {"urgent": True}, {}, "no urgent job"),
        ("inturn.ring.0", {"op": "place"}, {"headers": WAITER}, "x-inturn-waiter"),
        ("other", ITEM, {}, "kept for inturn"),
        ("inturn.campaign.sms", {"job": "inturn.campaign.sms", "id": "run"}, {}, "Upgrade that client"),
        ("inturn.calendar", NOTE, {}, "kept for inturn"),
        ("vendor/1", "text", {"headers": {"x-inturn-kind": "callback"}}, "<app>.control"),
        ("k", 1, {"headers": {"x-inturn-kind": "signal", "id": "1", "name": "go"}}, "x-inturn-kind"),
        ("other", NOTE, {"headers": {"x-inturn-key": "inturn.calendar"}}, "kept for inturn"),
        ("other", NOTE, {"headers": {"x-inturn-generation": 1}}, "x-inturn-generation"),
        ("other", NOTE, {"headers": {"x-inturn-part": "0123456789abcdef 1/1"}}, "x-inturn-part"),
        ("other", NOTE, {"headers": WAITER}, "x-inturn-waiter"),
        ("other", "unreadable", {"headers": WAITER}, "x-inturn-waiter"),
        ("other", NOTE, {"reply_to": "fleet.journal.00"}, "a queue of inturn's"),
        ("other", NOTE | {"priority": "low"}, {"reply_to": "billing.control.07"}, "a queue of inturn's"),
    ],
)
def test_all_but_a_plain_submit_becomes_a_dead_letter_and_does_nothing(test, key, body, properties, words):
    napping = test.submit("nap", key="k", id="1")
    publish(test, key, body, **properties)
    publish(test, "other", {"job": "note", "args": {"text": "plain"}})
    (letter,) = test.dead_letters
    assert words in letter.reason
    assert (test.ran, napping.state, test.status("k").paused) == (["plain"], "waiting", False)


def test_a_retry_does_not_run_a_job_of_inturns_own_for_a_publisher(test):
    publish(test, "refused", ITEM)
    headers = {"x-inturn-job": ITEM["job"], "x-inturn-reason": "Timeout", "x-first-death-exchange": "fleet.jobs"}
    publish(test, "expired", ITEM, test.app.names.dead, headers=headers)
    assert [letter.retryable for letter in test.dead_letters] == [False, False]
    with pytest.raises(InturnError):
        test.retry("refused", "forged")


def test_a_delayed_job_keeps_its_body_whatever_is_sent_in_its_name(test):
    test.submit("note", key="k", id="1", args={"text": "real"}, delay="1h")
    test.advance("1s")
    delay_queues = [queue for name, queue in test._harness.broker.queues.items() if ".delay." in name]
    (real,) = [message for queue in delay_queues for message in queue.messages]
    seqno, job = orjson.loads(real.properties.headers[DELAYED_HEADER])
    # Due at once, so that it would be held before the real body is back.
    guessed = {"x-inturn-kind": "delayed", DELAYED_HEADER: orjson.dumps([seqno, [*job[:3], 0, *job[4:]]]).decode()}
    publish(test, "k", NOTE, headers=guessed)
    publish(test, "k", NOTE, headers=guessed | {SEAL_HEADER: "0" * 16})
    test.advance("1h")
    assert test.ran == ["real"]


def test_a_delayed_body_may_come_back_in_parts(test, monkeypatch):
    monkeypatch.setattr("inturn.wire.parts.PART_BYTES", 20)
    test.submit("note", key="k", args={"text": "real"}, delay="1h")
    test.advance("1s")
    broker = test._harness.broker
    (delay_queue,) = [queue for name, queue in broker.queues.items() if ".delay." in name and queue.messages]
    parts = [part for message in delay_queue.messages for part in split(message)]
    assert len(parts) > 1
    test.advance("59m")
    for part in parts:
        broker.publish(part._replace(exchange=test.app.names.jobs))
    test.advance("1m")
    assert (test.ran, test.dead_letters) == (["real"], [])


def test_no_queue_of_an_app_can_be_named_for_a_reply():
    names = App("fleet").names
    own = [queue.name for queue in plan(names, 101).queues] + [
        names.resize,
        names.subscription("a"),
        names.lock("dead"),
    ]
    assert all(map(is_reserved, own))
    assert not any(map(is_reserved, ["fleet.replies", "inturn.reply.1", "amq.gen-x", "amq.rabbitmq.reply-to.x"]))


def test_what_was_published_before_the_upgrade_still_runs():
    test = TestApp(build(), now="2030-01-07T00:12:00Z")
    stored.load(test._harness.broker, stored.read(stored.FOLDER / "format-1"))
    urgent = {"job": "echo", "id": "1", "urgent": True}
    test._harness.broker.publish(Message(test.app.names.jobs, "before", orjson.dumps(urgent)))
    with test:
        test.crash()
        publish(test, "after", urgent)
        assert test.job("before", "1").result() == "hello"
        assert "after" in [letter.key for letter in test.dead_letters]
