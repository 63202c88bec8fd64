"""What a deploy does to jobs that have begun."""

import pytest

from inturn import Context, Diverged
from inturn.testing import TestApp


def sequence(version, *calls):
    """A job of these steps, each "name" or "name argument", and of sleeps such as "1h"."""
    steps = {name: version.step(name) for name in {call.split()[0] for call in calls if not call[0].isdigit()}}

    @version.job
    async def job(ctx: Context):
        for call in calls:
            name, *arguments = call.split()
            await (steps[name](*arguments) if name in steps else ctx.sleep(name))

    version.app.source = " ".join(calls)
    return version.app


@pytest.mark.parametrize(
    ("after", "then"),
    [
        (["check", "drain", "flash", "1h", "verify"], ["check", "verify"]),
        (["drain", "check", "flash", "1h", "verify"], ["check", "verify"]),
        (["flash", "1h", "verify"], ["verify"]),
        (["drain", "1h", "verify"], ["verify"]),
        (["drain", "write", "1h", "verify"], ["write", "verify"]),
    ],
    ids=["added first", "added between", "first removed", "last removed", "renamed"],
)
def test_steps_may_be_added_and_removed(old, new, after, then):
    with TestApp(sequence(old, "drain", "flash", "1h", "verify")) as test:
        job = test.submit("job", key="k")
        test.deploy(sequence(new, *after))
        job.result()
    assert old.trail == ["drain", "flash", *then]


@pytest.mark.parametrize(
    "after",
    [
        ["send check", "send drain", "flash 1", "8h", "verify"],
        ["send drain", "flash 2", "8h", "verify"],
        ["flash 1", "send drain", "8h", "verify"],
        ["send drain", "flash 1", "5s", "8h", "verify"],
    ],
    ids=["another call of a step", "another argument", "another order", "another sleep"],
)
def test_a_call_never_takes_anothers_record_and_a_rollback_frees_the_job(old, new, after):
    before = sequence(old, "send drain", "flash 1", "8h", "verify")
    with TestApp(before) as test:
        job = test.submit("job", key="k")
        test.deploy(sequence(new, *after))
        with pytest.raises(Diverged):
            test.advance("9h")
        assert job.status().error.startswith("Diverged")
        assert old.trail == ["send drain", "flash 1"]
        test.deploy(before)
        assert job.state == "succeeded"
    assert old.trail == ["send drain", "flash 1", "verify"]


def test_a_retry_accepts_one_mismatch_at_a_time(old, new):
    with TestApp(sequence(old, "drain 1", "flash 1", "1h", "verify")) as test:
        job = test.submit("job", key="k")
        test.deploy(sequence(new, "drain 2", "flash 2", "1h", "verify"))
        with pytest.raises(Diverged, match="drain#1"):
            test.advance("2h")
        with pytest.raises(Diverged, match="flash#1"):
            test.retry("k", job.id, accept=True)
        assert test.retry("k", job.id, accept=True).outcome().state == "succeeded"
    assert old.trail == ["drain 1", "flash 1", "verify"]


def test_a_forced_cancel_ends_a_diverged_job_and_pauses_its_key(old, new):
    with TestApp(sequence(old, "flash 1", "1h")) as test:
        job, following = test.submit("job", key="k"), test.submit("job", key="k")
        test.deploy(sequence(new, "flash 2", "1h"))
        with pytest.raises(Diverged):
            test.advance("2h")
        job.cancel(force=True)
        assert (job.state, following.state, test.status("k").paused) == ("cancelled", "queued", True)


def test_a_step_may_get_a_new_parameter(old, new):
    @new.app.step
    async def flash(what: str, slot: str) -> str:
        new.trail.append("flashed again")
        return what

    @new.job
    async def job(ctx: Context):
        await flash("1", slot="B")
        await ctx.sleep("1h")

    with TestApp(sequence(old, "flash 1", "1h")) as test:
        handle = test.submit("job", key="k")
        test.deploy(new.app)
        handle.result()
    assert old.trail == ["flash 1"]


def test_a_patch_applies_only_to_jobs_that_had_not_passed_it(old, new):
    send = new.step("send")

    @new.job
    async def job(ctx: Context):
        await ctx.sleep("1h")
        if ctx.patched("check"):
            await send("check")
        await send("reboot")
        await ctx.sleep("1d")

    with TestApp(sequence(old, "1h", "send reboot", "1d"), max_waiting=0) as test:
        past = test.submit("job", key="past")
        test.advance("2h")
        before = test.submit("job", key="before")
        test.deploy(new.app)
        past.result()
        before.result()
        assert (len(past.steps), len(before.steps)) == (1, 2)
    assert old.trail == ["send reboot", "send check", "send reboot"]
