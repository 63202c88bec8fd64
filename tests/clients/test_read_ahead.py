"""Taking the outcomes of `submit_many` in order asks for several at a time."""

import pytest

from inturn import Fail, ResultTimeout
from inturn.client.transport import Transport
from tests.support.signals import eventually


@pytest.fixture
def mended(app):
    mended = set()

    @app.job
    async def double(n: int, breaks: bool = False) -> int:
        if breaks and n not in mended:
            raise Fail("broken")
        return 2 * n

    return mended


def unanswered(client):
    """A request that has its reply stays in the set for one more turn of the event loop."""
    return [request for request in client.transport._open if not request.done.done()]


def doubles(count, **special):
    return [{"job": "double", "key": n, "args": {"n": n}} | special.get(f"at_{n}", {}) for n in range(count)]


async def test_results_taken_in_order_need_few_round_trips(app, workers, client, mended, monkeypatch):
    await workers.start(app)
    jobs, trips, gather = await client.submit_many(doubles(400)), [], Transport.gather
    monkeypatch.setattr(Transport, "gather", lambda *arguments: trips.append(1) or gather(*arguments))
    assert [await job.result() for job in jobs] == [2 * n for n in range(400)]
    assert len(trips) < 150
    assert not unanswered(client)
    await eventually(lambda: not client.transport._open)
    assert await jobs[7].result() == 14


async def test_what_was_asked_ahead_hides_no_retry_and_no_timeout(app, workers, client, mended):
    await workers.start(app)
    jobs = await client.submit_many(doubles(8, at_4={"args": {"n": 4, "breaks": True}}, at_6={"delay": "1h"}))
    for job in jobs[:4]:
        await job.result()
    assert (await client.job(4, jobs[4].id).outcome()).state == "failed"
    mended.add(4)
    assert await (await client.retry(4, jobs[4].id)).result() == 8
    assert [await job.result() for job in jobs[4:6]] == [8, 10]
    with pytest.raises(ResultTimeout):
        await jobs[6].result(timeout="300ms")
    await client.close()
    assert await jobs[7].result() == 14


async def test_a_loop_that_is_left_early_leaves_no_request_open(app, workers, client, mended):
    await workers.start(app)
    jobs = await client.submit_many(doubles(8, at_6={"delay": "30d"}, at_7={"delay": "30d"}))
    assert [await job.result() for job in jobs[:6]] == [0, 2, 4, 6, 8, 10]
    assert len(unanswered(client)) == 2

    async def has_none_open():
        return not client.transport._open

    del jobs
    await eventually(has_none_open)
