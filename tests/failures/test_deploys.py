"""Workers that come and go in good order."""

import pytest

from inturn import JobFailed
from tests.failures.rig import exit_code, logged, results, undisturbed

NEW_CODE = {"RIG_NEW_CODE": 1}


@pytest.mark.partitions(4)
async def test_partitions_even_out_after_a_join_or_leave_and_no_running_step_is_disturbed(rig):
    first, keys = await rig.worker(grace="10m"), rig.key_per_partition()
    jobs = [await rig.submit(key, *names) for key in keys for names in (["hold", "b"], ["c"])]
    for key in keys:
        await rig.begun(key)

    second = await rig.worker()
    await rig.even(first, second)
    third = await rig.worker()
    await rig.even(first, second, third)
    second.terminate()
    await rig.even(first, third)
    assert [rig.story(key) for key in keys] == [["begin hold"]] * 4

    rig.open()
    await results(*jobs)
    assert [rig.story(key) for key in keys] == [undisturbed("hold", "b", "c")] * 4
    assert {each.pid for each in rig.records(step="hold")} == {first.pid}


async def test_sigterm_moves_partitions_at_once_and_a_running_step_finishes_where_it_began(rig):
    old = await rig.worker(grace="10m")
    job = await rig.submit("busy", "a", "hold", "b")
    await rig.begun("busy")
    new = await rig.worker()

    old.terminate()
    await rig.even(new)
    others = [await rig.submit(key, "a") for key in rig.key_per_partition()]
    assert await results(*others) == [[new.pid]] * 2
    assert old.alive

    rig.open()
    assert await results(job) == [[old.pid, old.pid, new.pid]]
    assert await exit_code(old) == 0
    assert rig.story("busy") == undisturbed("a", "hold", "b")


async def test_a_step_that_outlasts_the_grace_runs_again_at_no_cost_unless_it_is_at_most_once(rig):
    old = await rig.worker(grace="100ms")
    plain = await rig.client.submit("guarded", key="plain")
    once = await rig.submit("once", "hold", "b", kind="once")
    await rig.begun("plain")
    await rig.begun("once")
    new = await rig.worker()

    old.terminate()
    again = await rig.begun("plain", pid=new.pid)
    assert again.attempt == 1
    assert old.alive

    rig.open()
    assert await results(plain, once) == [None, [old.pid, new.pid]]
    assert await exit_code(old) == 0
    # The `finally` step is for the job's end, not for a handover.
    assert rig.story("plain") == ["begin hold", "cancelled hold", *undisturbed("hold", "cleanup")]
    assert rig.story("once") == undisturbed("hold", "b")


async def test_new_code_runs_added_steps_skips_removed_ones_and_gets_the_jobs_only_it_knows(rig):
    old, keys = await rig.worker(grace="10m"), rig.key_per_partition()
    evolving = await rig.client.submit("evolving", key="evolving")
    await rig.begun("evolving")
    new = await rig.worker(env=NEW_CODE)
    await rig.even(old, new)

    jobs = []
    for key in keys:
        jobs += [await rig.client.submit("novel", key=key), await rig.submit(key, "behind")]
    (old_partition,) = next(each.owned for each in await rig.client.workers() if "novel" not in each.jobs)
    with pytest.raises(JobFailed, match='No job named "nobodys"'):
        await results(await rig.client.submit("nobodys", key=rig.key_per_partition("other")[old_partition]))
    await results(*jobs)
    assert [rig.story(key) for key in keys] == [undisturbed("novel", "behind")] * 2

    old.terminate()
    await logged(old, "worker_stopping")
    rig.open()
    assert await results(evolving) == [[old.pid, old.pid, new.pid]]
    assert rig.story("evolving") == undisturbed("removed", "kept", "hold", "added", "last")
