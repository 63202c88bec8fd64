"""An action applies to what its operator saw, and names what it passes over."""

import pytest

from inturn import App, Context, Fail, Refused
from inturn.testing import TestApp

YEARLY = {"cron": "@yearly", "job": "note"}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def test(ran):
    app = App("fleet", partitions=1)

    @app.step
    async def note_down(text: str) -> None:
        ran.append(text)

    @app.job
    async def note(text: str = "") -> None:
        await note_down(text)

    @app.job(on_failure="pause")
    async def upgrade(ctx: Context) -> None:
        await note_down("upgrade")
        await ctx.sleep("1m")
        if ran.count("upgrade") == 1:
            raise Fail("The image is damaged.")

    @app.job
    async def drain(ctx: Context) -> None:
        try:
            await ctx.sleep("1d")
        finally:
            await ctx.sleep("1h")

    with TestApp(app) as running:
        yield running


def submit(test, job, **options):
    handle = test.wait(test.client.submit(job, key="sw", **options))
    test.advance("1s")
    return handle


@pytest.fixture
def seen(test):
    """The key's status from when it was paused by hand. Its job has failed since."""
    submit(test, "upgrade", id="1")
    submit(test, "note", args={"text": "behind"})
    status = test.wait(test.client.pause("sw"))
    test.advance("2m")
    test.crash()
    return status


def test_a_job_that_fails_under_a_pause_by_hand_is_named_before_and_when_it_is_skipped(test, seen, ran):
    with pytest.raises(Refused, match='job "1" failed since you looked'):
        test.wait(test.client.resume("sw", pause=seen.pause))
    key, [stuck] = test.status("sw"), test.wait(test.client.stuck_keys()).keys
    assert (key.paused_by.id, key.paused_by.state, stuck.id, stuck.state) == ("1", "failed", "1", "failed")
    assert 'job "1" failed' in key.reason and "damaged" in stuck.error
    assert test.wait(test.client.resume("sw", pause=key.pause)).skipped.id == "1"
    test.advance("1s")
    assert ran == ["upgrade", "behind"]


def test_its_retry_goes_first_but_does_not_end_the_pause_by_hand(test, seen, ran):
    test.retry("sw", "1")
    test.advance("1h")
    key = test.status("sw")
    assert (key.paused, key.paused_by, ran) == (True, None, ["upgrade"])
    assert test.wait(test.client.resume("sw", pause=key.pause)).skipped is None
    test.advance("1h")
    assert ran == ["upgrade", "upgrade", "behind"]


@pytest.mark.parametrize("force", [False, True])
def test_a_cancel_does_not_reach_a_later_job_with_the_id_of_the_one_that_was_seen(test, force):
    job = submit(test, "drain", id="1")
    started = test.wait(job.cancel()).started
    test.advance("2h")
    submit(test, "drain", id="1", replace=True)
    with pytest.raises(Refused, match="has begun anew"):
        test.job("sw", "1").cancel(force=force, started=started)
    assert not test.wait(job.status()).cancelling and not test.status("sw").paused


@pytest.mark.parametrize("guard", ["started", "only_if"])
def test_a_cancel_of_a_job_that_was_seen_begun_does_not_reach_a_queued_one_with_its_id(test, guard):
    job = submit(test, "drain", id="1")
    saw = {"started": test.wait(job.cancel()).started, "only_if": "diverged"}
    test.advance("2h")
    test.wait(test.client.pause("sw"))
    submit(test, "drain", id="1", replace=True)
    with pytest.raises(Refused, match="has ended"):
        test.job("sw", "1").cancel(force=True, **{guard: saw[guard]})
    assert test.wait(job.status()).state == "queued"


def test_a_forced_cancel_of_the_job_that_was_seen_leaves_its_replacement_queued(test):
    job = submit(test, "drain", id="1")
    started = test.wait(job.cancel()).started
    submit(test, "note", id="1", replace=True)
    test.wait(job.cancel(force=True, started=started))
    key = test.status("sw")
    assert (key.paused_by.job, key.running, [each.job for each in key.queued]) == ("drain", None, ["note"])


@pytest.mark.parametrize("change", ["replaced", "made again", "deleted"])
def test_a_schedule_is_changed_only_as_it_was_seen(test, change):
    version = test.put_schedule("nightly", **YEARLY, key="sw-1").version
    if change != "replaced":
        test.delete_schedule("nightly")
    if change != "deleted":
        test.put_schedule("nightly", **YEARLY, key="sw-2" if change == "replaced" else "sw-1")
    before, recorded = test.schedules(), test.actions().actions
    for act in (test.delete_schedule, test.pause_schedule, test.resume_schedule):
        with pytest.raises(Refused, match="since you looked"):
            act("nightly", version=version)
    with pytest.raises(Refused, match="deleted" if change == "deleted" else "changed"):
        test.put_schedule("nightly", **YEARLY, key="sw-3", version=version)
    assert (test.schedules(), test.actions().actions) == (before, recorded)


def test_a_schedule_keeps_its_version_through_firings_pauses_and_the_same_put(test):
    version = test.put_schedule("nightly", cron="@daily", job="note", new=True).version
    test.advance("2d")
    test.pause_schedule("nightly", version=version)
    test.put_schedule("nightly", cron="@daily", job="note")
    test.crash()
    with pytest.raises(Refused, match="exists already"):
        test.put_schedule("nightly", **YEARLY, new=True)
    test.delete_schedule("nightly", version=test.put_schedule("nightly", **YEARLY, version=version).version)
    assert test.schedules() == []
