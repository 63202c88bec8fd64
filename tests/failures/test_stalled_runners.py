"""A runner that stalls, starts slowly or is left with code that still runs."""

import os
import signal
from functools import partial

import pytest

from tests.failures.rig import exit_code, is_gone, results, undisturbed
from tests.support.signals import PATIENCE, eventually


@pytest.fixture
def start(rig):
    return partial(rig.worker, app="tests.failures.mistakes:app")


async def is_running(job):
    return (await job.status()).state == "running"


async def test_the_time_that_a_neighbour_blocks_the_loop_does_not_count_toward_a_timeout(rig, start):
    await start()
    jobs = [await rig.client.submit("hurried", key=f"key-{n}", args={"in_thread": bool(n)}) for n in range(2)]

    await results(await rig.client.submit("opens_and_blocks", key="hog", args={"seconds": 3}), *jobs)

    assert [rig.story(job.key) for job in jobs] == [undisturbed("hold")] * 2


async def test_a_blocking_step_is_not_taken_for_another_that_has_the_same_function(rig, start):
    worker = await start()
    await results(await rig.client.submit("shares_code", key="key"))
    assert {line["step"] for line in worker.events("event_loop_blocked")} <= {"block_at_length"}


async def test_a_job_that_a_stalled_runner_has_not_read_goes_elsewhere_and_holds_up_no_forced_cancel(rig, start):
    await start()
    hog = await rig.client.submit("hog", key="hog", args={"how": "gil", "seconds": 3600})
    began = await rig.begun("hog", "gil")
    late = await rig.submit("late", "a")
    await eventually(partial(is_running, late))

    await hog.cancel(force=True)

    assert (await hog.outcome(PATIENCE)).state == "cancelled"
    await results(late)
    assert is_gone(began.runner)
    assert rig.story("late") == undisturbed("a")


async def test_a_silent_runner_that_wakes_finishes_its_steps_and_does_not_begin_what_was_taken_from_it(rig, start):
    worker = await start()
    early = await rig.submit("early", "hold", "b")
    silent = (await rig.begun("early")).runner

    os.kill(silent, signal.SIGSTOP)
    late = await rig.submit("late", "a")
    await results(late)
    os.kill(silent, signal.SIGCONT)
    rig.open()
    await results(early)
    await eventually(lambda: is_gone(silent))

    assert (rig.story("early"), rig.story("late")) == (undisturbed("hold", "b"), undisturbed("a"))
    assert worker.events("runner_blocked")
    assert not worker.events("runner_died")


async def test_a_job_that_is_cancelled_while_it_waits_for_a_new_runner_still_cleans_up(rig, start, tmp_path):
    await start()
    job = await rig.client.submit("guarded", key="key")
    began = await rig.begun("key")
    (tmp_path / "slow").touch()
    os.kill(began.runner, signal.SIGKILL)

    async def waits():
        return (await job.status()).reason == "waiting for a runner process"

    await eventually(waits)
    await job.cancel()
    (tmp_path / "slow").unlink()

    assert (await job.outcome(PATIENCE)).state == "cancelled"
    assert rig.story("key")[-2:] == undisturbed("cleanup")


async def test_a_thread_of_an_async_step_that_times_out_is_stopped_before_its_key_is_free(rig, start):
    await start()
    job = await rig.client.submit("hands_off", key="key", args={"how": "brief step"})
    began = await rig.begun("key")

    assert "timed out" in (await job.outcome(PATIENCE)).error
    assert is_gone(began.runner)


async def test_a_cancel_waits_for_a_thread_of_async_code_unless_that_code_has_given_up_on_it(rig, start):
    await start()
    jobs = [await rig.client.submit("hands_off", key=how, args={"how": how}) for how in ("step", "job")]
    behind = [await rig.submit(job.key, "behind") for job in jobs]
    for job in jobs:
        await rig.begun(job.key)
        await job.cancel()

    await results(await rig.client.submit("hands_off", key="other", args={"how": "gives up"}))
    assert [await is_running(job) for job in jobs] == [True, True]
    rig.open()
    await results(*behind)

    assert [(await job.outcome(PATIENCE)).state for job in jobs] == ["cancelled"] * 2
    assert [rig.story(job.key) for job in jobs] == [undisturbed("hold", "behind")] * 2


async def test_an_isolated_run_that_is_cut_short_ends_only_once_its_children_have(rig, start):
    await start()
    job = await rig.client.submit("leaves_a_child", key="key")

    assert (await job.outcome(PATIENCE)).state == "failed"
    assert is_gone(int((await rig.sees("key", event="child")).step))


async def test_a_worker_whose_lifespan_never_starts_can_be_stopped(start, tmp_path):
    (tmp_path / "slow").touch()
    worker = await start(wait=False, grace="0s")
    await eventually((tmp_path / "starting").exists)

    worker.terminate()

    assert await exit_code(worker) == 0


async def test_a_runner_that_the_guard_has_killed_is_not_said_to_have_died(rig, start):
    worker = await start(lease="3s")
    job = await rig.submit("key", "hold")
    began = await rig.begun("key")

    worker.freeze()
    await eventually(lambda: is_gone(began.runner))
    worker.thaw()
    rig.open()
    await results(job)

    assert not worker.events("runner_died")


async def test_deaths_before_a_recorded_step_do_not_count_toward_failing_a_job(rig, start):
    await start()
    assert await results(await rig.client.submit("unlucky", key="key")) == [None]


async def test_the_spans_of_every_runner_are_exported_by_the_time_the_worker_has_stopped(rig, start, tmp_path):
    worker = await start(env={"RIG_TRACES": 1})
    await results(await rig.submit("shared", "a"), await rig.client.submit("apart", key="apart", args={"name": "a"}))

    worker.terminate()

    assert await exit_code(worker) == 0
    assert sorted((tmp_path / "spans").read_text().splitlines()) == ["run apart", "run steps", *["step plain"] * 2]


async def test_a_job_is_not_said_to_block_the_loop_while_the_runner_starts_a_thread_for_it(rig, start):
    worker = await start()
    await results(await rig.client.submit("starved", key="key"))
    assert not worker.events("event_loop_blocked")
