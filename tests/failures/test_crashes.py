"""Workers that die without a word."""

import asyncio

import pytest

from inturn import JobFailed
from tests.failures.rig import SHORT_LEASE, exit_code, results, undisturbed
from tests.support.signals import PATIENCE, eventually


async def test_after_a_kill_idle_keys_are_served_while_running_ones_wait_for_the_lease(rig):
    victim = await rig.worker()
    held = await rig.submit("running", "hold")
    await rig.begun("running")
    survivor = await rig.worker()
    await rig.even(victim, survivor)

    victim.kill()
    idle = [await rig.submit(key, "a") for key in rig.key_per_partition()]

    assert await results(*idle) == [[survivor.pid]] * 2
    assert (await held.status()).state == "running"
    assert rig.story("running") == ["begin hold"]


async def test_after_a_kill_each_job_resumes_from_its_last_recorded_step_in_order(rig):
    victim = await rig.worker(lease=SHORT_LEASE)
    plans = {"first": ["hold", "b", "c"], "middle": ["a", "hold", "c"], "last": ["a", "b", "hold"]}
    jobs = [await rig.submit(key, *names) for key, names in plans.items()]
    behind = [await rig.submit(key, name) for name in "xyz" for key in plans]
    for key in plans:
        await rig.begun(key)

    victim.kill()
    rig.open()
    heir = await rig.worker()

    old, new = victim.pid, heir.pid
    assert await results(*jobs) == [[new, new, new], [old, new, new], [old, old, new]]
    await results(*behind)
    for key, names in plans.items():
        assert rig.path(key) == [*names, *"xyz"]
        assert [each.step for each in rig.records(key, event="begin", pid=new)] == [
            *names[names.index("hold") :],
            *"xyz",
        ]
    assert {each.attempt for each in rig.records()} == {1}


async def test_a_killed_at_most_once_step_holds_its_key_until_its_timeout_and_is_never_repeated(rig):
    victim = await rig.worker(lease="2s", env={"RIG_ONCE_TIMEOUT": "5s"})
    job, behind = await rig.submit("key", "hold", "never", kind="once"), await rig.submit("key", "behind")
    began = await rig.begun("key")

    victim.kill()
    await rig.worker()

    with pytest.raises(JobFailed, match="may or may not have taken effect"):
        await results(job)
    await results(behind)
    assert rig.story("key") == ["begin hold", *undisturbed("told", "behind")]
    assert (await rig.begun("key", "told")).time >= began.time + 5_000


async def test_a_jobs_concurrency_holds_across_workers_through_a_kill(rig):
    pair = [await rig.worker(lease=SHORT_LEASE), await rig.worker(lease=SHORT_LEASE)]
    await rig.even(*pair)
    keys = [key for prefix in "abcd" for key in rig.key_per_partition(prefix)]
    jobs = [await rig.client.submit("limited", key=key, args={"gate": "hold"}) for key in keys]
    await eventually(lambda: len({each.key for each in rig.records()}) >= 2)

    first = rig.records()[0]
    victim, survivor = sorted(pair, key=lambda worker: worker.pid != first.pid)
    victim.kill()
    await rig.begun(first.key, pid=survivor.pid)
    rig.open()
    await results(*jobs)

    records = rig.records()
    spans = [[at for at, each in enumerate(records) if each.key == key] for key in keys]
    assert max(sum(span[0] <= at <= span[-1] for span in spans) for at in range(len(records))) == 2


async def test_a_job_that_kills_every_worker_goes_to_the_dead_queue_and_its_neighbours_succeed(rig, dead_letters):
    worker = await rig.worker(lease="2s")
    innocents = [await rig.submit(key, "a", "hold", "b") for key in rig.key_per_partition()]
    for job in innocents:
        await rig.begun(job.key)
    poison, behind = await rig.client.submit("poison", key="bad"), await rig.submit("bad", "behind")

    async def supervise(worker):
        while True:
            await eventually(lambda: not worker.alive, None)  # noqa: B023
            await exit_code(worker)
            worker = await rig.worker(lease="2s", wait=False)

    supervisor = asyncio.create_task(supervise(worker))
    try:
        outcome = await poison.outcome(2 * PATIENCE)
        rig.open()
        await results(behind, *innocents)
    finally:
        supervisor.cancel()

    assert outcome.state == "failed"
    (letter,) = await dead_letters()
    assert letter["routing_key"] == "bad"
    assert "kills the process" in letter["properties"]["headers"]["x-inturn-reason"]
    assert 2 <= len(rig.records(step="poison")) <= 5
    assert rig.path("bad") == ["poison", "behind"]
    assert [rig.path(job.key) for job in innocents] == [["a", "hold", "b"]] * 2
