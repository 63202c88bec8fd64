from tests.support.diverging import Diverging


async def test_a_diverged_job_is_replayed_accepted_or_cancelled_by_force(app, workers, client, serve_api, problem):
    diverging, http = Diverging(app, workers, client), await serve_api(app)
    jobs = forced, accepted, replayed = await diverging.jobs("sw-1", "sw-2", "sw-3")
    at = {job: f"/v1/keys/{job.key}/jobs/{job.id}" for job in jobs}

    assert (await http.delete(at[forced], params={"force": True})).json()["state"] == "cancelled"
    assert ((await client.status(forced.key)).paused, diverging.steps) == (True, [])

    status, retry = (await http.get(at[accepted])).json(), f"{at[accepted]}/retry"
    assert status["diverged"]
    assert problem(await http.post(retry, params={"accept": True}), 422)["field"] == "mismatch"
    assert problem(await http.post(retry, params={"accept": True, "mismatch": "x" * 256}), 422)["field"] == "mismatch"
    problem(await http.post(retry, params={"accept": True, "mismatch": "other"}), 409)
    assert (await http.post(retry, params={"accept": True, "mismatch": status["mismatch"]})).status_code == 202
    await accepted.result(5)

    diverging.roll_back()
    assert (await http.post(f"{at[replayed]}/retry")).status_code == 202
    await replayed.result(5)
