"""Which acks wait to share a write to the broker's disk."""

import pytest

from inturn import App
from inturn.machine.state import recent
from inturn.testing.harness import Harness
from inturn.wire.envelope import Message
from inturn.worker import Settings


@pytest.fixture
def harness():
    app = App("acks", partitions=1)
    ran = []

    @app.job
    async def note() -> None:
        ran.append(1)

    harness = Harness(app, 1_700_000_000_000, Settings(), check_replay=False)
    harness.ran, harness.inbox = ran, harness.broker.queues[app.names.jobs_queue(0)]
    harness.run(1)
    yield harness
    harness.close()


def run_one(harness, body):
    before = len(harness.ran)
    harness.inbox.put(Message("acks.jobs", "key", body))
    assert harness.run(1, lambda: len(harness.ran) > before)
    harness.run(0)


@pytest.mark.parametrize(("body", "unacked"), [(b'{"job":"note","id":"1"}', 1), (b'{"job":"note"}', 0)])
def test_a_crash_just_after_a_job_does_not_repeat_it(harness, body, unacked):
    run_one(harness, body)
    assert len(harness.inbox.messages) == unacked

    harness.kill()
    harness.run(5)

    assert (harness.ran, harness.inbox.messages) == ([1], [])


def test_a_crash_does_not_repeat_a_job_whose_id_has_just_been_forgotten(harness, monkeypatch):
    monkeypatch.setattr(recent, "REMEMBERED_IDS", 1)
    monkeypatch.setattr(recent, "_CHUNK", 1)
    for body in (b'{"job":"note","id":"1"}', b'{"job":"note","id":"2"}'):
        run_one(harness, body)

    harness.kill()
    harness.run(5)

    assert harness.ran == [1, 1]


def test_a_worker_that_stops_leaves_no_ack_owed(harness):
    run_one(harness, b'{"job":"note","id":"1"}')

    harness.deploy(harness.app)

    assert harness.inbox.messages == []
