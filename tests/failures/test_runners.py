"""One job's mistake, or the death of a runner process, must not hurt the other jobs."""

import asyncio
import os
import signal
from collections import Counter
from functools import partial
from statistics import median

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from inturn import JobFailed
from inturn.dev.broker.process import Port
from tests.failures.rig import SHORT_LEASE, exit_code, is_gone, logged, results, undisturbed
from tests.support.signals import PATIENCE, eventually


@pytest.fixture
def start(rig):
    return partial(rig.worker, app="tests.failures.mistakes:app")


async def neighbours(rig, count=3, kind="plain"):
    jobs = [await rig.submit(f"neighbour-{number}", "hold", "b", kind=kind) for number in range(count)]
    await eventually(lambda: sum(bool(rig.records(job.key)) for job in jobs) == count)
    return jobs


async def assert_undisturbed(rig, jobs):
    rig.open()
    await results(*jobs)
    assert [rig.story(job.key) for job in jobs] == [undisturbed("hold", "b")] * len(jobs)


async def test_jobs_wait_when_the_system_refuses_threads_and_each_runs_once_in_order(rig, start):
    worker = await start(env={"RIG_MOST_THREADS": 6})
    keys = [f"key-{number}" for number in range(30)]
    jobs = [await rig.client.submit("in_thread", key=key, args={"name": n}) for n in ("hold", "b") for key in keys]
    await logged(worker, "thread_limit_reached")
    waiting = await rig.client.submit("in_thread", key="waiting", args={"name": "never"})

    async def has_a_slot():
        return (await waiting.status()).state == "running"

    await eventually(has_a_slot)
    await waiting.cancel()
    assert (await waiting.outcome(PATIENCE)).state == "cancelled"
    rig.open()
    await results(*jobs)

    assert [rig.story(key) for key in keys] == [undisturbed("hold", "b")] * 30
    assert rig.story("waiting") == []


@pytest.mark.parametrize("how", ["gil", "loop"])
async def test_a_step_that_stalls_its_process_past_the_lease_runs_once_and_so_do_its_neighbours(rig, start, how):
    await start(lease="2s")
    others = await neighbours(rig)

    await results(await rig.client.submit("hog", key="hog", args={"how": how, "seconds": 3}))

    assert len(rig.records("hog", event="begin")) == 1
    await assert_undisturbed(rig, others)


async def test_careless_steps_fail_at_worst_and_the_process_goes_on(rig, start):
    worker = await start()
    others = await neighbours(rig)

    (child,) = await results(await rig.client.submit("careless", key="pool", args={"how": "pool"}))
    assert is_gone(child)
    with pytest.raises(JobFailed, match="SystemExit"):
        await results(await rig.client.submit("careless", key="exit", args={"how": "exit"}))
    with pytest.raises(JobFailed, match="blocked the event loop for longer than its timeout"):
        await results(await rig.client.submit("hog", key="hog", args={"how": "for ever"}))

    await assert_undisturbed(rig, others)
    assert len({each.runner for each in rig.records()}) == 1
    assert worker.alive


async def test_a_job_that_kills_its_runner_is_found_by_halving_and_named(rig, start, dead_letters):
    await start()
    others = await neighbours(rig, 7)
    killer, behind = await rig.client.submit("killer", key="bad"), await rig.submit("bad", "behind")

    outcome = await killer.outcome(2 * PATIENCE)
    rig.open()
    await results(behind, *others)

    assert outcome.state == "failed"
    assert "alone in one that was killed by SIGKILL" in outcome.error
    assert [letter["routing_key"] for letter in await dead_letters()] == ["bad"]
    assert rig.path("bad") == ["killer", "behind"]
    assert median(Counter(each.key for each in rig.records(step="hold", event="begin")).values()) <= 3
    (status,) = await rig.client.workers()
    assert any(f'"{killer.id}" (killer) of key "bad"' in problem for problem in status.problems)


async def test_memory_errors_end_the_process_only_if_it_is_full(rig, start):
    worker = await start()
    with pytest.raises(JobFailed, match="MemoryError"):
        await results(await rig.client.submit("greedy", key="greedy"))
    assert not worker.events("runner_died")

    await rig.client.submit("leaker", key="leaker")
    await logged(worker, "runner_died", cause="it ran out of memory")


async def test_metrics_count_all_of_a_workers_processes_as_one(rig, start):
    port = Port()
    worker = await start(processes=2, port=port.number)
    await assert_undisturbed(rig, await neighbours(rig, 4))

    async def scraped():
        async with httpx.AsyncClient(trust_env=False) as http:
            text = (await http.get(f"http://127.0.0.1:{port.number}/metrics")).text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        values = {each.name: each.value for each in samples}
        return values.get("inturn_step_duration_seconds_count") == 8 and values

    values = await eventually(scraped)
    port.release()
    assert values["inturn_worker_runners"] == 2
    assert values["process_resident_memory_bytes"] > 2 * psutil.Process(worker.pid).memory_info().rss


async def test_when_a_runner_dies_its_children_do_and_its_jobs_go_on_from_their_checkpoints(rig, start):
    """The lease is ten minutes, so nothing here waits for it."""
    await start()
    upload, parent = await rig.client.submit("uploader", key="upload"), await rig.client.submit("parent", key="parent")
    child = await rig.sees("parent", event="child")

    async def has_saved():
        status = await upload.status()
        return (status.step, status.progress) == ("upload", "50%")

    await eventually(has_saved)
    # A checkpoint is stored within a tenth of a second and a commit.
    await results(await rig.client.submit("sleeper", key="clock", args={"seconds": 0.3}))
    os.kill(child.runner, signal.SIGKILL)
    await eventually(lambda: len(rig.records("parent", event="child")) == 2)

    assert is_gone(int(child.step))
    rig.open()
    assert await results(upload, parent) == [5, None]


async def test_when_the_engine_is_killed_its_runners_and_their_children_are_too(rig, start):
    worker = await start()
    await rig.client.submit("parent", key="parent")
    await rig.sees("parent", event="child")
    await rig.client.submit("hog", key="hog", args={"how": "gil", "seconds": 3600})
    await rig.begun("hog", "gil")
    family = psutil.Process(worker.pid).children(recursive=True)

    worker.kill()

    assert len(family) == 3
    await eventually(lambda: all(is_gone(each.pid) for each in family))


async def test_threads_past_their_timeouts_are_stopped_once_their_neighbours_steps_have_ended(rig, start):
    worker = await start()
    others = await neighbours(rig, kind="thread")
    step, whole = await rig.client.submit("hanging_step", key="step"), await rig.client.submit("hanging_job", key="job")
    behind = await rig.submit("job", "behind")
    await rig.client.campaign("hanging_item").run()
    stuck = [await rig.begun(key, "hold-never") for key in ("step", "job", "hanging_item")]

    await logged(worker, "runner_retiring")
    assert await results(await rig.client.submit("where", key="new")) != [stuck[0].runner]
    assert rig.story("job") == ["begin hold-never"]
    await assert_undisturbed(rig, others)

    assert "timed out" in (await results(step))[0]
    assert "timed out" in (await whole.outcome(PATIENCE)).error
    await results(behind)
    assert all(is_gone(each.runner) for each in stuck)
    assert rig.story("step") == ["begin hold-never", *undisturbed("told")]
    assert rig.story("job") == ["begin hold-never", *undisturbed("behind")]

    async def has_failed():
        return (await rig.client.campaign("hanging_item").status()).failed == 1

    await eventually(has_failed)
    assert rig.story("hanging_item") == ["begin hold-never"]


@pytest.mark.parametrize(
    ("job", "args"), [("steps", {"names": ["hold"], "kind": "thread"}), ("hog", {"how": "gil", "seconds": 3600})]
)
async def test_a_forced_cancel_stops_a_thread(rig, start, job, args):
    await start()
    stuck = await rig.client.submit(job, key="key", args=args)
    began = await rig.sees("key", event="begin")

    await stuck.cancel(force=True)

    assert (await stuck.outcome(PATIENCE)).state == "cancelled"
    assert is_gone(began.runner)


async def test_an_isolated_at_most_once_step_runs_on_through_an_outage_that_stops_a_thread(rig, start, proxy):
    worker = await start(proxy.url, lease=SHORT_LEASE)
    once = await rig.client.submit("apart", key="once", args={"name": "hold-once", "at_most_once": True})
    thread = await rig.submit("thread", "hold", kind="thread")
    began = await rig.begun("once", "hold-once")
    await rig.begun("thread")

    proxy.refuse()
    await logged(worker, "runner_killed")
    rig.open("hold-once")
    rig.open()
    await rig.sees("once", event="end")
    proxy.restore()

    await results(once, thread)
    assert rig.story("once") == undisturbed("hold-once")
    await eventually(lambda: is_gone(began.runner))


async def test_processes_share_the_jobs_each_in_its_own_lifespan_and_a_waiting_job_stays_in_its_own(
    rig, start, tmp_path
):
    worker = await start(processes=2, max_isolated=1)
    # This waits for the worker's own start-up job, which would count toward a process's share.
    await rig.client.campaigns()
    others = await neighbours(rig, 4)
    shared = Counter(each.runner for each in rig.records())
    assert sorted(shared.values()) == [2, 2]

    counters = [await rig.client.submit("counter", key=number, args={"rounds": 20}) for number in range(3)]
    await results(*counters)
    assert len(rig.records(step="counter")) == 3

    first = await rig.client.submit("apart", key="first", args={"name": "hold"})
    await rig.begun("first")
    second, third = [await rig.client.submit("apart", key=key, args={"name": "a"}) for key in ("second", "third")]

    async def waits():
        return (await third.status()).reason == "waiting for a runner process"

    await eventually(waits)
    await third.cancel()
    assert (await third.outcome(PATIENCE)).state == "cancelled"
    await assert_undisturbed(rig, others)
    runners = {*shared, *await results(first, second)}

    # As a service manager does.
    for process in psutil.Process(worker.pid).children():
        process.terminate()
    worker.terminate()
    assert await exit_code(worker) == 0
    assert len(runners) == 4
    assert {int(path.name.removeprefix("left-")) for path in tmp_path.glob("left-*")} == runners


async def test_a_step_that_stops_when_asked_at_shutdown_goes_on_elsewhere_from_its_checkpoint(rig, start):
    old = await start(grace="0s")
    upload = await rig.client.submit("uploader", key="upload")
    await rig.begun("upload", "from 0")
    await start()

    old.terminate()
    await rig.begun("upload", "from 5")
    rig.open()

    assert await results(upload) == [5]
    assert await exit_code(old) == 0
    assert {each.attempt for each in rig.records()} == {1}


async def test_a_lifespan_that_fails_stops_a_new_worker_but_a_running_one_tries_again(rig, start, tmp_path):
    running = await start()
    (runner,) = await results(await rig.client.submit("where", key="key"))
    (tmp_path / "broken").touch()

    os.kill(runner, signal.SIGKILL)
    new = await start(wait=False)
    line, code = await asyncio.gather(logged(running, "runner_cannot_start"), exit_code(new))
    job = await rig.client.submit("where", key="key")
    (tmp_path / "broken").unlink()

    assert code == 1
    assert "the database is away" in line["problem"]
    assert "Error: A runner process failed: ConnectionError: the database is away" in new.output
    assert await results(job) != [runner]


async def test_long_histories_go_on_whether_or_not_their_runner_still_has_them(rig, start):
    await start(max_waiting=25)
    parents = [await rig.client.submit("counters", key=key, args={"children": 30}) for key in "ab"]
    assert await results(*parents) == [list(range(30))] * 2
