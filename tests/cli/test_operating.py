"""Submitting, looking and steering, against workers on a real broker."""

import asyncio
import itertools
import re

import pytest

from inturn import Client, Context, Fail, Retry, SubmitTimeout
from tests.support.signals import eventually, reaches


@pytest.mark.usefixtures("certain_answers")
async def test_submit_sends_a_job_and_can_wait_for_its_outcome(app, workers, client, inturn):
    @app.job
    async def double(n: int):
        if n < 0:
            raise Fail("\x1b[2J[bold]negative")
        return 2 * n

    await workers.start(app)

    sent = (await inturn("submit", "double", "007", "n=2", "--json")).json()
    assert await client.job("007", sent["id"]).result() == 4
    waited = await inturn("submit", "double", "k", "n=21", "--wait")
    assert (waited.code, waited.out) == (0, "It succeeded: 42\n")
    failed = await inturn("submit", "double", "k", "n=-1", "--wait")
    assert failed.code == 1
    assert "\\x1b[2J[bold]negative" in failed.err

    late = await inturn("submit", "double", "k", "n=1", "--id", "x", "--delay", "1h", "--wait", "--timeout", "200ms")
    assert late.code == 6
    moved = await inturn("submit", "double", "k", "n=5", "--id", "x", "--replace", "--wait", "--json")
    assert (moved.code, moved.json()["result"]) == (0, 10)
    expired = await inturn("submit", "double", "k", "n=1", "--expires", "2020-01-01T00:00Z", "--wait", "--json")
    assert (expired.code, expired.json()["state"]) == (1, "expired")

    for words, message in (
        (("submit", "duble", "k"), 'Did you mean "double"?'),
        (("jobs", "--job", "duble"), 'Did you mean "double"?'),
        (("status", "k", "absent"), 'no job "absent"'),
        (("status", "--app", f"{app.name}x"), "does not exist"),
    ):
        unknown = await inturn(*words)
        assert unknown.code == 3
        assert message in unknown.err


async def test_a_file_runs_in_order_and_once_or_not_at_all(app, workers, inturn, trail, tmp_path):
    @app.job
    async def note(ctx: Context, n: int):
        trail.add((ctx.key, n))
        if n == 7:
            raise Fail("seven")

    await workers.start(app)
    file, count = tmp_path / "jobs.csv", 1_100
    rows = "key,job,n\n" + "".join(f"{n % 50:03},note,{n}\n" for n in range(count))

    file.write_text(rows + "001,nots,1\n")
    refused = await inturn("submit", "--file", file)
    assert refused.code == 2
    assert f'row {count + 2}: No job named "nots"' in refused.err

    file.write_text(rows)
    for _ in range(2):
        ran = await inturn("submit", "--file", file, "--id", "once", "--wait", "--json")
        assert ran.json() == {
            "submitted": count,
            "id_prefix": "once",
            "outcomes": {"succeeded": count - 1, "failed": 1},
        }
        assert ran.code == 1
        assert "Row 9: " in ran.err
    assert sorted(trail, key=lambda entry: entry[0]) == sorted((f"{n % 50:03}", n) for n in range(count))


async def test_an_interrupted_file_says_how_to_send_the_rest(app, workers, inturn, trail, tmp_path, monkeypatch):
    @app.job
    async def note(n: int):
        trail.add(n)

    await workers.start(app)
    file = tmp_path / "jobs.csv"
    file.write_text("key,n\n" + "".join(f"k,{n}\n" for n in range(10)))
    submit_many, batches = Client.submit_many, itertools.count(1)

    async def lose_the_second_confirm(client, jobs):
        await submit_many(client, jobs)
        if next(batches) == 2:
            raise SubmitTimeout("No confirm.", [])

    monkeypatch.setattr(Client, "submit_many", lose_the_second_confirm)
    monkeypatch.setattr("inturn.cli.jobs.submit_file._BATCH_JOBS", 3)
    stopped = await inturn("submit", "note", "--file", file)
    assert stopped.code == 4
    assert "3 of 10 jobs confirmed" in stopped.err
    advice = re.search("with: (.*)", stopped.err)[1].split()
    finished = await inturn("submit", "note", "--file", file, *advice, "--wait")
    assert finished.out == "Submitted 8 jobs.\n8 succeeded.\n"
    assert trail == list(range(10))


async def test_status_says_why_a_key_waits_and_cancel_frees_it(app, workers, client, inturn, trail):
    @app.step(retry=Retry(backoff="1h", max_backoff="1h"))
    async def reach():
        raise ConnectionError("no route to \x1b[31mswitch")

    @app.step
    async def flash():
        trail.add("flashing")
        await asyncio.Event().wait()

    @app.job
    async def upgrade(offline: bool = False):
        await (reach() if offline else flash())

    worker = await workers.start(app)
    stuck = await client.submit("upgrade", key="sw-17", id="first", args={"offline": True})
    await client.submit("upgrade", key="sw-17", id="second")
    await reaches(await client.submit("upgrade", key="sw-17", id="third", delay="1d"), "scheduled")
    await reaches(stuck, "retrying")

    key = (await inturn("status", "sw-17")).out
    for fact in (r"Step +reach", r"Last error .*\\x1b\[31mswitch", r"Next try .*\(in ", "1 queued.*holds the key"):
        assert re.search(fact, key)
    assert key.index("second") < key.index("1 delayed") < key.index("third")
    overview = (await inturn("status")).out
    assert re.search(r"1 retrying, 1 queued, 1 scheduled(?s:.*)sw-17 +1 +job \"first\"", overview)
    assert re.search(rf"{worker.id} +0-1 ", overview)

    page = await inturn("jobs", "--limit", "2")
    assert re.findall(r"sw-17 +(\w+)", page.out) == ["first", "second"]
    rest = (await inturn("jobs", "--json", page.err.split()[-1])).json()
    assert ([job["id"] for job in rest["jobs"]], rest["next"]) == (["third"], None)
    assert [job["id"] for job in (await inturn("jobs", "--state", "retrying", "--json")).json()["jobs"]] == ["first"]

    assert (await inturn("cancel", "sw-17", "first")).code == 0
    await trail.has("flashing")
    assert re.search(rf"Step +flash\n +Worker +{worker.id}", (await inturn("status", "sw-17", "second")).out)
    assert re.search(r"first +upgrade +cancelled", (await inturn("status", "sw-17")).out)


async def test_pause_holds_a_key_or_the_app_until_resume(app, workers, client, inturn, trail):
    @app.job
    async def note(ctx: Context):
        trail.add(ctx.id)

    await workers.start(app)
    assert (await inturn("pause", "a", "--json")).json()["paused"]
    assert (await inturn("pause", "--all")).code == 0
    assert "It is paused" in (await inturn("status")).out
    for key, name, *flags in (("a", "usual"), ("a", "urgent", "--urgent"), ("b", "other")):
        await inturn("submit", "note", key, "--id", name, *flags)
        await reaches(client.job(key, name), "queued")
    assert "but the app is paused" in (await inturn("resume", "b")).out

    await inturn("resume", "--all")
    await client.job("b", "other").result()
    assert trail == ["other"]
    await inturn("resume", "a")
    await client.job("a", "usual").result()
    assert trail == ["other", "urgent", "usual"]

    too_late = await inturn("cancel", "a", "usual")
    assert too_late.code == 1
    assert "had already succeeded" in too_late.out


async def test_with_no_worker_a_command_says_so_and_leaves_no_request(app, workers, client, inturn):
    @app.job
    async def note(): ...

    for words in (["status", "k"], ["jobs"], ["cancel", "k", "x"], ["pause", "k"], ["submit", "note", "k", "--wait"]):
        ran = await inturn(*words)
        assert ran.code == 5
        assert "No worker" in ran.err
    accepted = await inturn("submit", "note", "k", "--id", "x")
    assert accepted.code == 0
    assert "wait in the broker" in accepted.err

    async def backlog_shows():
        ran = await inturn("status")
        assert ran.code == 5
        return "1 not read yet" in ran.out

    await eventually(backlog_shows)
    await workers.start(app)
    assert (await client.job("k", "x").outcome()).state == "succeeded"


@pytest.mark.usefixtures("certain_answers")
async def test_a_signal_reaches_its_job_and_status_shows_state_and_children(app, workers, client, inturn):
    @app.job
    async def approved(ctx: Context):
        await ctx.state.set("phase", "waiting")
        await ctx.submit("approved", key="next", delay="1h")
        return [await ctx.signal("go"), await ctx.signal("go")]

    await workers.start(app)
    job = await client.submit(approved, key="sw-1", id="j")
    await reaches(job, "waiting")
    shown = (await inturn("status", "sw-1")).out
    assert all(text in shown for text in ('the signal "go"', "phase", "1 have not ended"))
    assert "has the signal" in (await inturn("signal", "sw-1", "j", "go", "by=ann")).out
    await inturn("signal", "sw-1", "j", "go", "--value", "true")
    assert await job.result() == [{"by": "ann"}, True]
    assert (await inturn("signal", "sw-1", "nobody", "go")).code == 3
