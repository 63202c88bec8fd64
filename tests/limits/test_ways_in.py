"""Limits and tags from TOML, over HTTP and on the command line, and through a resize."""

import asyncio

import httpx
import pytest

from inturn import App, Context
from inturn.admin.resize import resize
from inturn.declarative import AppFileError, load
from inturn.http import create_api
from tests.declarative.conftest import service  # noqa: F401
from tests.support.commands import isolate, run_beside
from tests.support.signals import eventually, reaches

FILE = """
[limits.rack]
concurrency = 1
by = "rack"

[limits.vendor]
rate = "100/s"

[jobs.upgrade]
args = { rack = "string", site = "string" }
limits = "vendor"
on = "site-{site}"

[[jobs.upgrade.steps]]
name = "flash"
post = "{{ env.SERVICE_URL }}/flash/{{ args.rack }}"
limits = ["rack", "vendor"]
"""


async def test_a_toml_apps_limits_hold_and_show_everywhere(
    app,
    broker,
    workers,
    client,
    service,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("INTURN_URL", broker.url)
    monkeypatch.setenv("INTURN_APP", app.name)
    (path := tmp_path / "app.toml").write_text(f'name = "{app.name}"\npartitions = {app.partitions}\n{FILE}')
    await workers.start(loaded := load(path), tags=["site-ams"])
    service.answers["/flash/r1"] = [gate := asyncio.Event()]

    def submit(key, rack, site="ams"):
        return client.submit("upgrade", key=key, args={"rack": rack, "site": site})

    await submit("first", "r1")
    await service.called("/flash/r1")
    second, far = await submit("second", "r1"), await submit("far", "r3", "fra")
    await (await submit("other", "r2")).result(timeout=60)

    async def names_the_holder():
        return 'the limit "rack" for "r1", held by key "first"' in ((await second.status()).reason or "")

    await eventually(names_the_holder)
    await reaches(far, "queued")
    assert len(service.to("/flash/r1")) == 1
    assert (await run_beside("limits", "rack")).out.splitlines()[1].split() == [
        "rack",
        "r1",
        "1",
        "of",
        "1",
        "first",
        "second",
    ]

    async def names_the_missing_tag():
        return "start one with --tag site-fra" in (await run_beside("status")).out

    await eventually(names_the_missing_tag)
    api = create_api(loaded, broker.url, token="t" * 32)
    async with (
        api.router.lifespan_context(api),
        httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://test") as http,
    ):
        answer = await http.get("/v1/limits?name=rack", headers={"authorization": f"Bearer {'t' * 32}"})
    assert [(each["value"], each["held"], each["waiting"]) for each in answer.json()["limits"]] == [("r1", 1, 1)]
    gate.set()
    await second.result(timeout=60)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            'limits = "vendor"',
            'limits = "vendr"',
            r"jobs.upgrade.limits: There is no \[limits.vendr\]",
        ),
        ('by = "rack"', 'by = "shelf"', r'steps\[1\].limits: The job has no argument "shelf"'),
        ('rate = "100/s"', "", "limits.vendor: .* needs a concurrency or a rate"),
    ],
)
def test_a_files_mistakes_are_named(tmp_path, old, new, words):
    (path := tmp_path / "app.toml").write_text(f'name = "fleet"\n{FILE.replace(old, new)}')
    with pytest.raises(AppFileError, match=words):
        load(path)


async def test_holders_waiters_and_tags_survive_a_resize(app, broker, workers, client, trail):
    def build(partitions):
        built = App(app.name, partitions=partitions)
        rack = built.limit("rack", concurrency=2, rate="1000/h")

        @built.step
        async def count(change: int) -> None:
            trail.add(change)

        slots = built.limit("slots", concurrency=2)

        @built.job(on="ams")
        async def flash(ctx: Context) -> None:
            async with ctx.hold(slots):
                await count(1)
                await ctx.signal("go")
                await count(-1)

        built.job(name="paced", limits=[rack])(lambda: None)
        return built

    worker = await workers.start(build(2), tags=["ams"])
    await (await client.submit("paced", key="paced")).result(timeout=60)
    jobs = await client.submit_many({"job": "flash", "key": f"sw-{number}"} for number in range(8))
    await trail.reaches(2)
    await asyncio.gather(*(reaches(job, "waiting") for job in jobs))
    await workers.stop(worker)

    await resize(app.name, 5, broker.url, settle=0)
    await workers.start(build(5))
    await workers.start(build(5), tags=["ams"])
    listed = {each.name: each for each in (await client.limits()).limits}
    assert (listed["slots"].held, listed["slots"].waiting, listed["rack"].attempts) == (2, 6, 1)
    await asyncio.gather(*(job.signal("go") for job in jobs))
    await asyncio.gather(*(job.result(timeout=60) for job in jobs))
    assert (len(trail), max(sum(trail[:end]) for end in range(17))) == (16, 2)
