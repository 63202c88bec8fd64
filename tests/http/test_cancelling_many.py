import pytest


@pytest.mark.partitions(1)
async def test_jobs_are_only_counted_until_the_cancel_is_confirmed(app, workers, client, serve_api):
    @app.job
    async def mark() -> None: ...

    await workers.start(app)
    http = await serve_api(app)
    await client.pause_app()
    jobs = [{"job": "mark", "key": n, "tenant": n % 2, "priority": "low", "meta": {"n": n}} for n in range(5)]
    await http.post("/v1/jobs", json=jobs)
    assert (await http.post("/v1/jobs/cancel", json={"confirm": True})).is_client_error
    for confirm in (False, True):
        report = (await http.post("/v1/jobs/cancel", json={"tenant": 0, "confirm": confirm})).json()
        assert (report["count"], report["done"]) == (3, confirm)
    left = (await http.get("/v1/jobs")).json()["jobs"]
    assert [(job["tenant"], job["priority"], job["meta"]["n"]) for job in left] == [("1", "low", 1), ("1", "low", 3)]
