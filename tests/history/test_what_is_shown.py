"""Status says what a job was given and how much a list leaves out, wherever the job is."""

import asyncio

import pytest
from pydantic import SecretStr

from inturn import App, Context, Fail, Retry, UnknownKey
from inturn.testing import TestApp
from inturn.wire.values.packing import MASK

LABELS = {"meta": {"ticket": "CHG-1"}, "tenant": "acme", "priority": "low"}
GIVEN = {"version": "2.1", "password": "hunter22", "source": "https://ann:pw@example.com/f"}
SHOWN = {"version": "2.1", "password": MASK, "source": f"https://{MASK}@example.com/f"}


@pytest.fixture
def test():
    app = App("fleet", partitions=4)

    @app.step(timeout="10s", retry=Retry(attempts=20))
    async def hang() -> None:
        await asyncio.sleep(3600)

    @app.step
    async def ping() -> None:
        pass

    @app.job
    async def upgrade(ctx: Context, version: str, password: SecretStr, source: str = "") -> None:
        await ctx.sleep("1m")

    @app.job
    async def echo(text: str = "", n: int = 0, steps: int = 0) -> str:
        for _ in range(steps):
            await ping()
        return text

    @app.job
    async def hanging() -> None:
        await hang()

    @app.job(on_failure="pause")
    async def careful(version: str) -> None:
        raise Fail("The image is damaged.")

    @app.job
    async def parent(ctx: Context) -> None:
        await (await ctx.submit(echo, key="child", id="c", args={"n": 1})).result()

    with TestApp(app) as running:
        yield running


def labels_of(shown):
    return shown.args, shown.meta, shown.tenant, shown.priority


def status(test, key, job_id, **options):
    return test.wait(test.client.job(key, job_id).status(**options))


def test_a_job_shows_its_masked_arguments_and_labels_in_every_state_and_after_a_crash(test):
    for job_id, delay in (("waiting", None), ("queued", None), ("scheduled", "1d"), ("cancelled", "1d")):
        test.submit("upgrade", key="sw", id=job_id, args=GIVEN, delay=delay, **LABELS)
    test.job("sw", "cancelled").cancel()
    test.crash()
    key, expected = test.status("sw"), (SHOWN, {"ticket": "CHG-1"}, "acme", "low")
    listed = [key.running, *key.queued, *key.scheduled, *key.finished]
    assert [(each.state, labels_of(each)) for each in listed] == [(each.id, expected) for each in listed]
    assert len(listed) == 4
    assert [labels_of(each) for each in test.wait(test.client.jobs()).jobs] == [expected] * 3
    for _ in ("as it ends", "afterwards"):
        assert labels_of(test.wait(test.client.job("sw", "queued").outcome())) == expected
    assert [labels_of(each) for each in test.history(key="sw").jobs] == [expected] * 3


def test_the_arguments_of_a_job_that_no_worker_knows_are_all_masked(test):
    job = test.wait(test.client.submit("upgarde", key="sw", args=GIVEN))
    assert test.wait(job.outcome()).args == dict.fromkeys(GIVEN, MASK)
    assert test.history().jobs[0].args == dict.fromkeys(GIVEN, MASK)


def test_an_overflowed_job_shows_its_arguments(monkeypatch, request):
    monkeypatch.setattr("inturn.machine.memory._MOST_QUEUED_BYTES", 4_000)
    monkeypatch.setattr("inturn.machine.paging.LOT_BYTES", 1_000)
    test = request.getfixturevalue("test")
    test.wait(test.client.pause("k"))
    test.wait(test.client.submit_many({"job": "echo", "key": "k", "id": n, "args": {"n": n}} for n in range(60)))
    assert sum(each.overflowed for each in test.wait(test.client.partitions())) > 50
    assert status(test, "k", 30).args == {"n": 30}
    assert [each.args["n"] for each in test.status("k").queued] == list(range(60))
    test.wait(test.client.resume("k"))
    assert [each.args["n"] for each in test.history(key="k").jobs] == list(range(60))[::-1]


def test_delayed_jobs_past_the_budget_say_that_their_arguments_are_not_at_hand(test, monkeypatch):
    monkeypatch.setattr("inturn.machine.delays.DELAYED_LABEL_BYTES", 1)
    for n in (1, 2, 3):
        test.submit("echo", key="k", id=n, args={"n": n}, delay="1d")
    assert [each.args for each in test.status("k").scheduled] == [{"n": 1}, None, None]
    assert test.job("k", 3).cancel().args is None
    test.advance("1d")
    assert status(test, "k", 2).args == {"n": 2}


def test_what_a_list_leaves_out_is_counted_and_the_archive_has_it(test):
    text = "x" * 5_000
    test.submit("echo", key="k", id="long", args={"text": text, "n": 2**70, "steps": 60})
    for listed in (test.status("k").finished[0], test.history(key="k").jobs[0]):
        assert (listed.args, listed.omitted_args, listed.args_count) == ({"n": 2**70, "steps": 60}, ["text"], 3)
        assert (listed.result, listed.omitted_result_chars) == (None, 5_002)
        assert (len(listed.steps), listed.step_count) == (50, 60)
    assert status(test, "k", "long").result == text
    whole = test.archived_job(listed.ref)
    assert (whole.args["text"], whole.result, len(whole.steps), whole.omitted_args) == (text, text, 60, [])

    test.wait(test.client.submit_many({"job": "echo", "key": "k"} for _ in range(120)))
    assert (len(test.status("k").finished), test.status("k").finished_count) == (100, 121)


def test_a_child_names_its_parent_after_it_has_ended(test):
    test.submit("parent", key="p", id="1")
    assert (
        dict(status(test, "child", "c").parent)
        == dict(test.history(key="child").jobs[0].parent)
        == {"key": "p", "id": "1"}
    )


def test_a_step_that_is_retried_with_no_back_off_is_stuck_too():
    app = App("fleet")

    @app.step(timeout="10s", retry=Retry(attempts=20, backoff=0))
    async def hang() -> None:
        await asyncio.sleep(3600)

    @app.job
    async def hanging() -> None:
        await hang()

    with TestApp(app) as test:
        test.submit("hanging", key="sw")
        test.advance("5s")
        for attempt in (2, 3, 4):
            test.advance("10s")
            assert [(each.step, each.attempt) for each in test.wait(test.client.stuck_keys()).keys] == [
                ("hang", attempt)
            ]


def test_a_step_that_keeps_timing_out_is_stuck_at_every_look(test):
    test.submit("hanging", key="sw", id="1")
    assert test.wait(test.client.stuck_keys()).total == 0
    test.advance("10s")
    seen = []
    for _ in range(15):
        test.advance("3s")
        [stuck] = [key for each in test.wait(test.client.partitions()) for key in each.stuck]
        job = status(test, "sw", "1")
        assert (stuck.step, stuck.attempt, stuck.error) == ("hang", job.attempt, job.error)
        assert f'attempt {job.attempt} of step "hang"' in stuck.reason
        seen.append((job.attempt, job.state))
    attempts = [attempt for attempt, _ in seen]
    assert attempts == sorted(attempts) and attempts[0] == 2 < attempts[-1]
    assert "running" in {state for _, state in seen}


def test_every_one_of_many_paused_keys_is_counted_and_can_be_paged_to(test):
    keys = [f"dev-{n:04}" for n in range(500)]

    async def pause_all():
        await asyncio.gather(*(test.client.pause(key, new=True) for key in keys))

    test.wait(pause_all())
    assert sum(each.stuck_count for each in test.wait(test.client.partitions())) == 500
    pages = [test.wait(test.client.stuck_keys(limit=125))]
    while pages[-1].next:
        pages.append(test.wait(test.client.stuck_keys(limit=125, after=pages[-1].next)))
    assert [each.key for page in pages for each in page.keys] == keys
    assert [page.total for page in pages] == [500] * 4


def test_a_paused_key_keeps_its_failed_job_when_all_else_is_forgotten(test, monkeypatch):
    test.submit("careful", key="sw", id="1", args={"version": "2"})
    monkeypatch.setattr("inturn.machine.state.recent.REMEMBERED_IDS", 1)
    monkeypatch.setattr("inturn.machine.state.recent._CHUNK", 2)
    test.wait(test.client.submit_many({"job": "echo", "key": n} for n in range(60)))
    test.crash()
    key = test.status("sw")
    assert key.finished == [] and key.known
    for job in (key.paused_by, status(test, "sw", "1")):
        assert (job.id, job.state, job.args) == ("1", "failed", {"version": "2"})
        assert "The image is damaged." in job.error
    assert "damaged" in test.wait(test.client.stuck_keys()).keys[0].error
    assert test.wait(test.client.resume("sw")).paused_by is None


@pytest.mark.parametrize(
    "typed", ["dev-0006 ", " dev-0006", "DEV-0006", "dev_0006", "dev0006", "dev-6", "dev\u20110006"]
)
def test_a_misspelt_key_is_unknown_and_is_paused_only_on_purpose(test, typed):
    test.wait(test.client.submit_many({"job": "echo", "key": f"dev-{n:04}"} for n in range(20)))
    assert (test.status(typed).known, test.status(typed).near) == (False, ["dev-0006"])
    with pytest.raises(UnknownKey, match='Did you mean "dev-0006"'):
        test.wait(test.client.pause(typed))
    assert test.wait(test.client.stuck_keys()).total == 0
    assert test.wait(test.client.pause(typed, new=True)).paused
    assert test.wait(test.client.pause(typed)).paused


def test_a_key_can_be_paused_ahead_of_its_first_job_and_is_told_unknown(test):
    test.submit("echo", key="sw-17")
    paused = test.wait(test.client.pause("sw-18"))
    assert (paused.paused, paused.known, paused.near) == (True, False, ["sw-17"])
    assert test.submit("echo", key="sw-18").state == "queued"
    assert test.status("sw-18").known and test.status("sw-17").known
    assert test.wait(test.client.near_keys("SW-17", prefix="SW")) == []
    assert test.status("printer").near == []


def test_the_archive_has_what_operators_did_and_no_request_that_changed_nothing(test):
    test.submit("upgrade", key="sw", id="1", args=GIVEN)
    test.submit("parent", key="p")
    for call in (test.client.pause, test.client.pause, test.client.resume, test.client.status):
        test.wait(call("sw"))
    test.wait(test.client.job("sw", "1").signal("approve", "hunter22"))
    test.job("sw", "1").cancel()
    test.job("sw", "1").cancel()
    assert [(each.action, each.id) for each in test.actions(key="sw").actions] == [
        ("cancel", "1"),
        ("signal", "1"),
        ("resume", None),
        ("pause", None),
    ]
    test.cancel_where(args={"password": "hunter22"}, dry_run=True)
    test.cancel_where(args={"password": "hunter22"})
    test.wait(test.client.pause_app())
    test.wait(test.client.resume_app())
    test.put_schedule("nightly", cron="0 3 * * *", job="echo")
    page = test.actions()
    others = sorted(each.action for each in page.actions if each.key is None)
    assert others == ["cancel_where", "pause_app", "put_schedule", "resume_app"]
    assert "hunter22" not in page.model_dump_json()


def test_jobs_past_those_that_a_partition_counts_by_tenant_are_told_uncounted(test, monkeypatch):
    monkeypatch.setattr("inturn.machine.tenants.COUNTED_JOBS", 3)
    test.wait(test.client.pause("sw"))
    test.wait(test.client.submit_many({"job": "echo", "key": "sw", "tenant": "acme"} for _ in range(5)))
    test.advance("1s")
    report = test.tenants()
    assert ([(each.tenant, each.jobs) for each in report.tenants], report.uncounted) == ([("acme", {"queued": 3})], 2)
