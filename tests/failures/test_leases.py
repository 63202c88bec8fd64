"""Workers that live on, but cannot keep their leases."""

from contextlib import suppress

import psutil
import pytest

from tests.failures.rig import SHORT_LEASE, exit_code, is_gone, logged, results, undisturbed
from tests.support.signals import eventually


async def test_a_worker_that_is_cut_off_stops_its_runs_before_another_starts_them_but_lets_at_most_once_finish(
    rig, proxy
):
    cut_off = await rig.worker(proxy.url, lease=SHORT_LEASE)
    plain = await rig.client.submit("guarded", key="plain")
    once = await rig.submit("once", "hold-once", "b", kind="once")
    await rig.begun("plain")
    await rig.begun("once", "hold-once")
    other = await rig.worker()

    proxy.refuse()
    await rig.begun("plain", pid=other.pid)
    assert rig.records("plain", pid=cut_off.pid)[-1].event == "cancelled"
    assert rig.story("once") == ["begin hold-once"]

    rig.open()
    rig.open("hold-once")
    await rig.sees("once", event="end")
    proxy.restore()

    _, (once_ran_in, _) = await results(plain, once)
    assert once_ran_in == cut_off.pid
    assert rig.story("once") == undisturbed("hold-once", "b")
    assert rig.story("plain")[-5:] == ["cancelled hold", *undisturbed("hold", "cleanup")]
    assert rig.path("plain") == ["hold", "cleanup"]
    await rig.even(cut_off, other)


@pytest.mark.parametrize("kind", ["thread", "hog"])
async def test_a_worker_kills_its_runner_rather_than_let_code_it_cannot_stop_outlive_its_lease(rig, proxy, kind):
    stuck = await rig.worker(proxy.url, lease=SHORT_LEASE)
    job = await rig.submit("key", "hold", "b", kind=kind)
    first = await rig.begun("key")

    proxy.refuse()
    other = await rig.worker()
    await rig.begun("key", pid=other.pid)

    assert is_gone(first.runner)
    line = await logged(stuck, "runner_killed")
    assert "lease was about to end" in line["reason"]
    # A new worker also runs a job of its own, to announce its schedules, and the cut can catch that too.
    assert [run["key"] for run in line["runs"] if run["job"] != "inturn.calendar"] == ["key"]
    rig.open()
    assert await results(job) == [[other.pid] * 2]
    proxy.restore()
    await rig.even(stuck, other)


async def test_a_step_that_blocks_the_event_loop_is_named_in_the_log_with_the_remedy(rig):
    worker = await rig.worker()
    job = await rig.submit("key", "hold", kind="hog")

    line = await logged(worker, "event_loop_blocked")

    assert (line["step"], line["key"], line["id"]) == ("hog", "key", job.id)
    assert "plain `def`" in line["remedy"]
    rig.open()
    await results(job)
    assert rig.story("key") == undisturbed("hold")


async def test_the_steps_of_a_frozen_engine_stop_before_another_worker_starts_them(rig, proxy):
    frozen = await rig.worker(proxy.url, lease=SHORT_LEASE)
    job = await rig.submit("key", "hold", "b", kind="thread")
    first = await rig.begun("key")
    other = await rig.worker()

    frozen.freeze()
    # As the broker does after three missed heartbeats.
    proxy.drop()
    await rig.begun("key", pid=other.pid)

    assert is_gone(first.runner)
    assert rig.story("key") == ["begin hold", "begin hold"]
    frozen.thaw()
    rig.open()
    assert await results(job) == [[other.pid] * 2]
    await rig.even(frozen, other)


async def test_an_at_most_once_step_does_not_shield_a_later_thread_from_the_guard(rig):
    frozen = await rig.worker(lease=SHORT_LEASE)
    await rig.submit("once", "hold", kind="once")
    await rig.begun("once")
    await rig.submit("thread", "hold", kind="thread")
    began = await rig.begun("thread")

    frozen.freeze()

    await eventually(lambda: is_gone(began.runner))


async def test_a_machine_frozen_past_its_lease_has_a_smaller_fence_and_begins_no_further_step(rig, proxy):
    frozen = await rig.worker(proxy.url, lease=SHORT_LEASE)
    job = await rig.submit("key", "hold", "hold-next", "c")
    await rig.begun("key")
    other = await rig.worker()

    engine = psutil.Process(frozen.pid)
    machine = [*engine.children(), engine]
    try:
        for process in machine:
            process.suspend()
        proxy.drop()
        rig.open()
        successor = await rig.begun("key", "hold-next", pid=other.pid)
    finally:
        for process in reversed(machine):
            with suppress(psutil.NoSuchProcess):
                process.resume()
    frozen.terminate()
    await exit_code(frozen)
    rig.open("hold-next")

    assert await results(job) == [[other.pid] * 3]
    assert {each.step for each in rig.records(pid=frozen.pid)} == {"hold"}
    assert max(each.fence for each in rig.records(pid=frozen.pid)) < successor.fence
