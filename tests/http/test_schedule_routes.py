import pytest

from inturn import Fail, Page
from tests.support.signals import eventually

pytestmark = pytest.mark.usefixtures("certain_answers")


async def test_a_schedule_is_put_listed_paused_and_deleted(app, workers, serve_api, problem):
    @app.job
    async def backup(depth: int = 1): ...

    app.schedule("coded", backup, cron="@yearly")
    await workers.start(app)
    http, order = await serve_api(app), {"cron": "0 6 29 2 *", "timezone": "Asia/Tokyo", "job": "backup"}
    made = (await http.put("/v1/schedules/a%2Fb", json=order | {"args": {"depth": 2}, "key": 17})).json()
    assert (made["name"], made["key"], made["args"], made["in_code"]) == ("a/b", "17", {"depth": 2}, False)
    assert (await http.get("/v1/schedules/a%2Fb")).json() == made
    assert [each["name"] for each in (await http.get("/v1/schedules?after=a%2Fb&limit=1")).json()] == ["coded"]
    for wrong, field in [({"cron": "soon"}, "cron"), ({"args": {"depth": "x"}}, "args.depth"), ({"zone": "a"}, "zone")]:
        assert problem(await http.put("/v1/schedules/b", json=order | wrong), 422)["field"] == field

    assert (await http.post("/v1/schedules/coded/pause")).json()["next"] is None
    assert (await http.post("/v1/schedules/coded/resume")).json()["state"] == "active"
    problem(await http.delete("/v1/schedules/coded"), 409)
    assert (await http.delete("/v1/schedules/a%2Fb")).status_code == 204
    problem(await http.delete("/v1/schedules/a%2Fb"), 404)


async def test_an_instance_is_run_and_its_failures_are_exported(app, workers, serve_api, client, problem):
    @app.campaign(source=lambda cursor, size: Page([{"phone": "+49"}]))
    async def remind(user: dict):
        raise Fail("unknown number")

    await workers.start(app)
    http = await serve_api(app)
    for instance in ("other", 17):
        run = (await http.post("/v1/campaigns/remind/run", json={"instance": instance})).json()
        await client.campaign("remind").wait(instance=instance)
    assert [each["instance"] for each in (await http.get("/v1/campaigns/remind/instances")).json()] == ["17", "other"]
    refusal = problem(await http.post("/v1/campaigns/remind/cancel?instance=17&run=earlier"), 409)
    assert run["id"] in refusal["detail"]

    async def failures():
        return (await http.get("/v1/campaigns/remind/failures?instance=17")).json()["failures"]

    assert [each["item"] for each in await eventually(failures)] == [{"phone": "+49"}]
    exported = await http.get("/v1/campaigns/remind/failures.csv", params={"instance": "17", "run": run["id"]})
    assert exported.headers["content-type"] == "text/csv; charset=utf-8"
    assert '"0","\'+49","unknown number"' in exported.text
    letters = (await http.get("/v1/dead", params={"run": run["id"]})).json()["letters"]
    assert [each["run"] for each in letters] == [run["id"]]
