import asyncio

import pytest

from inturn import Context, Fail, Firing, Page
from tests.support.signals import eventually, reaches

pytestmark = pytest.mark.partitions(1)


async def read(http, path):
    response = await http.get(path)
    assert response.status_code == 200, response.text
    return response.json()


async def test_an_operator_finds_pauses_reorders_and_cancels_jobs(app, workers, client, serve_api, trail, problem):
    @app.job
    async def mark(ctx: Context) -> None:
        trail.add(ctx.id)

    worker = await workers.start(app)
    http = await serve_api(app)
    assert (await read(http, "/v1/keys/never%2Fseen"))["state"] == "idle"
    assert (await http.post("/v1/keys/a%2Fb/pause")).json()["paused"]
    await http.post("/v1/jobs", json=[{"job": "mark", "key": "a/b", "id": name} for name in "abc"])
    await reaches(client.job("a/b", "c"), "queued")
    await http.post("/v1/jobs", json={"job": "mark", "key": "a/b", "id": "urgent", "urgent": True})
    await reaches(client.job("a/b", "urgent"), "queued")

    page = await read(http, "/v1/jobs?state=queued&job=mark&limit=3")
    rest = await read(http, f"/v1/jobs?state=queued&job=mark&limit=3&after={page['next']}")
    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == ["a", "b", "c", "urgent"]
    assert (await http.delete("/v1/keys/a%2Fb/jobs/b")).json()["state"] == "cancelled"
    assert problem(await http.get("/v1/jobs?state=stuck"), 422)["field"] == "state"
    assert 'Did you mean "state"' in problem(await http.get("/v1/jobs?stat=queued"), 422)["detail"]

    assert (await http.post("/v1/pause")).json() == {"paused": True}
    assert (await http.post("/v1/keys/a%2Fb/resume")).json()["queued_count"] == 3
    assert [(each["owner"], each["paused"]) for each in await read(http, "/v1/partitions")] == [(worker.id, True)]
    assert trail == []
    waiting = asyncio.create_task(read(http, "/v1/keys/a%2Fb/jobs/c?wait=1m"))
    await http.post("/v1/resume")
    assert (await waiting)["state"] == "succeeded"
    assert trail == ["urgent", "a", "c"]
    assert len((await read(http, "/v1/keys/a%2Fb?history=true"))["finished"]) == 4

    async def is_unknown():
        return (await http.get("/v1/keys/a%2Fb/jobs/unknown")).status_code == 404

    await eventually(is_unknown)
    assert [each["worker"] for each in await read(http, "/v1/workers")] == [worker.id]
    assert (await read(http, "/v1/backlog"))["missing"] == []
    assert (await read(http, "/v1/doctor"))["findings"]
    assert (await read(http, "/v1/overview"))["app"] == app.name


async def test_dead_letters_are_counted_before_they_are_touched(app, workers, client, serve_api, trail, problem):
    broken = True

    @app.step
    async def step(name: str) -> None:
        trail.add(name)
        if broken and name.endswith("second"):
            raise Fail("it is broken")

    @app.job
    async def job(ctx: Context) -> None:
        await step(f"{ctx.id} first")
        await step(f"{ctx.id} second")

    async def dead_ids():
        return "".join(letter["id"] for letter in (await read(http, "/v1/dead"))["letters"])

    async def dead_are(ids):
        return await dead_ids() == ids

    await workers.start(app)
    http = await serve_api(app)
    await http.post("/v1/jobs?wait=1m", json=[{"job": "job", "key": "k", "id": name} for name in "abcde"])
    await eventually(lambda: dead_are("abcde"))
    broken = False
    trail.clear()
    refs = {letter["id"]: letter["ref"] for letter in (await read(http, "/v1/dead?reason=BROKEN"))["letters"]}
    assert (await read(http, f"/v1/dead/letters/{refs['a']}"))["resumable"]

    for action in ("retry", "drop"):
        counted = (await http.post(f"/v1/dead/{action}")).json()
        assert (counted["count"], counted["done"]) == (5, False)
    problem(await http.post("/v1/dead/drop?id=a", json={"confirm": True}), 422)
    problem(await http.post("/v1/dead/drop", json={"idd": "a", "confirm": True}), 422)
    assert (await http.post("/v1/dead/drop", json={"refs": [], "confirm": True})).json()["count"] == 0

    assert (await http.post("/v1/keys/k/jobs/a/retry?resume=true")).status_code == 202
    assert (await http.post(f"/v1/dead/letters/{refs['b']}/retry")).json()["count"] == 1
    assert (await http.post("/v1/dead/retry", json={"id": "c", "resume": True, "confirm": True})).json()["done"]
    await trail.reaches(4)
    assert trail == ["a second", "b first", "b second", "c second"]

    assert (await http.delete(f"/v1/dead/letters/{refs['d']}")).json()["count"] == 1
    problem(await http.delete(f"/v1/dead/letters/{refs['d']}"), 404)
    assert (await http.post("/v1/dead/drop", json={"refs": [refs["e"]], "confirm": True})).json()["count"] == 1
    assert await dead_ids() == ""


async def test_an_operator_steers_a_campaign(app, workers, serve_api, trail, problem):
    go = asyncio.Event()

    async def numbers(cursor: int | None, size: int, firing: Firing) -> Page[int]:
        return Page(list(range(firing.args["count"])), next=None)

    @app.campaign(source=numbers, cron="0 6 29 2 *", concurrency=1)
    async def remind(number: int) -> None:
        trail.add(number)
        await go.wait()

    await workers.start(app)
    http = await serve_api(app)
    await eventually(lambda: read(http, "/v1/schedules"))
    assert [(each["name"], each["state"]) for each in await read(http, "/v1/campaigns")] == [("remind", "idle")]
    assert 'Did you mean "remind"' in problem(await http.post("/v1/campaigns/remnid/run"), 404)["detail"]
    counted = await http.post("/v1/campaigns/remind/run", json={"args": {"count": 3}, "dry_run": True})
    assert (counted.json()["audience"], trail) == (3, [])

    assert (await http.post("/v1/campaigns/remind/run", json={"args": {"count": 5}})).status_code == 200
    await trail.has(0)
    problem(await http.post("/v1/campaigns/remind/run"), 409)
    assert (await http.post("/v1/campaigns/remind/pause")).json()["state"] in ("pausing", "paused")
    assert (await http.post("/v1/campaigns/remind/resume")).json()["state"] == "running"
    assert (await http.post("/v1/campaigns/remind/cancel")).status_code == 200
    go.set()

    async def is_cancelled():
        return (await read(http, "/v1/campaigns/remind"))["state"] == "cancelled"

    await eventually(is_cancelled)


async def test_a_repeated_idempotency_key_starts_no_second_campaign_run(app, workers, serve_api, client, trail):
    async def numbers(cursor: int | None, size: int, firing: Firing) -> Page[int]:
        return Page([firing.args["number"]], next=None)

    @app.campaign(source=numbers)
    async def remind(number: int) -> None:
        trail.add(number)

    await workers.start(app)
    http = await serve_api(app)
    await eventually(lambda: read(http, "/v1/campaigns"))

    async def run(number):
        options = {"json": {"args": {"number": number}}, "headers": {"Idempotency-Key": f"call {number}"}}
        response = await http.post("/v1/campaigns/remind/run", **options)
        await client.campaign("remind").wait()
        return response

    first, at_once = await asyncio.gather(run(1), run(1))
    later, second, after_the_next = await run(1), await run(2), await run(1)
    ids = [each.json()["id"] for each in (first, at_once, later, after_the_next)]
    assert ids == [ids[0]] * 4 != [second.json()["id"]] * 4
    await run(3)
    refused = await run(1)
    assert (refused.status_code, "has started a run" in refused.json()["detail"]) == (409, True)
    assert trail == [1, 2, 3]

    # A call that is refused because another got in first has not used up its key.
    await asyncio.gather(run(4), run(5))
    assert [(await run(number)).status_code for number in (4, 5)] == [200, 200]
    assert sorted(trail) == [1, 2, 3, 4, 5]
