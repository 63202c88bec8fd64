"""What a client, and plain AMQP, can do about a job that has diverged."""

import asyncio
import time

import pytest

from inturn import InvalidRequest, JobNotFound, NoWorker, Refused, SyncClient
from tests.support.amqp import PlainService
from tests.support.diverging import Diverging
from tests.support.signals import reaches


@pytest.fixture
def diverging(app, workers, client):
    return Diverging(app, workers, client)


async def test_a_retry_replays_it_now(diverging, client):
    (job,) = await diverging.jobs("sw-1")
    status = await job.status()
    assert (status.state, status.error.startswith("Diverged")) == ("retrying", True)
    diverging.roll_back()
    await (await client.retry(job.key, job.id)).result(5)
    assert diverging.steps == ["unlock"]


async def test_only_the_mismatch_that_was_read_is_accepted(diverging, client):
    (job,) = await diverging.jobs("sw-1")
    with pytest.raises(Refused, match="another point"):
        await client.retry(job.key, job.id, accept=True, mismatch="an earlier one")
    with pytest.raises(InvalidRequest, match='"resume" is for a failed job'):
        await client.retry(job.key, job.id, accept=True, resume=True)
    assert ((await job.status()).diverged, diverging.steps) == (True, [])

    mismatch, sent, ask = (await job.status()).mismatch, [], client.transport.ask
    client.transport.ask = lambda key, fields: sent.append(fields) or ask(key, fields)
    await (await client.retry(job.key, job.id, accept=True)).result(5)
    assert sent[-1] == {"op": "retry", "id": job.id, "accept": True, "mismatch": mismatch}


async def test_a_job_that_has_not_diverged_is_left_alone(diverging, app, workers, client):
    await workers.start(app)
    job = await client.submit("upgrade", key="sw-1")
    await reaches(job, "waiting")
    with pytest.raises(Refused, match="has not diverged"):
        await client.retry(job.key, job.id, accept=True)
    with pytest.raises(JobNotFound, match="Only a job that has failed, backs off or has diverged"):
        await client.retry(job.key, job.id)
    with pytest.raises(JobNotFound):
        await client.retry(job.key, "unknown", accept=True)


async def test_with_no_worker_it_says_so_at_once_and_leaves_no_request_behind(client):
    began = time.monotonic()
    with pytest.raises(NoWorker, match="nothing was changed"):
        await client.retry("sw-1", "j0", accept=True)
    with pytest.raises(JobNotFound, match=r"no dead letter.*No worker answered"):
        await client.retry("sw-1", "j0")
    assert time.monotonic() - began < client.transport.timeout / 2
    assert (await client.backlog()).control == 0


async def test_a_sync_client_accepts_and_cancels_by_force(diverging, app, broker, client):
    forced, accepted = await diverging.jobs("sw-1", "sw-2")

    def operate():
        with SyncClient(app.name, broker.url) as sync:
            assert sync.job(forced.key, forced.id).cancel(force=True).state == "cancelled"
            assert (sync.status(forced.key).paused, diverging.steps) == (True, [])
            sync.retry(accepted.key, accepted.id, accept=True).result(5)

    await asyncio.to_thread(operate)


async def test_plain_amqp_accepts_and_cancels_by_force(diverging, app, broker):
    forced, accepted = await diverging.jobs("sw-1", "sw-2")

    def operate():
        with PlainService(broker.url) as service:

            def ask(job, op, **fields):
                return service.ask(f"{app.name}.control", job.key, {"op": op, "id": job.id, **fields})

            assert ask(forced, "cancel", force=True)["state"] == "cancelled"
            assert ask(forced, "retry")["refused"] == "not_found"
            assert ask(accepted, "retry", accept=True, mismatch="other")["refused"] == "conflict"
            assert (
                ask(accepted, "retry", accept=True, mismatch=ask(accepted, "status")["mismatch"])["id"] == accepted.id
            )
            assert ask(accepted, "result")["state"] == "succeeded"

    await asyncio.to_thread(operate)
