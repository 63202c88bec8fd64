import asyncio
import logging
from base64 import b64encode

import pytest
from fastapi import FastAPI, Request, Response
from standardwebhooks import Webhook

from inturn import App, Context, Fail, InturnError, Retry
from inturn.recipes import webhooks

SECRET = "whsec_" + b64encode(b"thirty-two bytes of a secret key").decode()


@pytest.mark.partitions(1)
async def test_outcomes_reach_a_webhook_signed_in_order_and_through_failures(
    app, workers, client, serve_asgi, trail, monkeypatch, dead_letters, logs, caplog
):
    caplog.set_level(logging.INFO)
    receiver, jobs_done = FastAPI(), asyncio.Event()
    first_answers = [
        Response(status_code=500),
        Response(status_code=307, headers={"location": "/elsewhere"}),
        Response(status_code=429, headers={"retry-after": "0"}),
    ]

    @receiver.post("/{path}")
    async def receive(path: str, request: Request) -> Response:
        outcome = Webhook(SECRET).verify(await request.body(), dict(request.headers))
        await jobs_done.wait()
        trail.add((path, request.headers["webhook-id"], outcome))
        if outcome["key"] == "gone":
            return Response(status_code=410)
        return first_answers.pop(0) if first_answers else Response(status_code=204)

    @app.job(webhook="crm")
    async def sync(ctx: Context) -> str:
        if ctx.id == "2":
            raise Fail("no such customer")
        return "é"

    monkeypatch.setenv("INTURN_WEBHOOK_CRM_SECRET", SECRET)
    base = (await serve_asgi(receiver)).base_url
    app.webhook("crm", url=f"{base}/in?key=in-the-url", timeout="2m", retry=Retry(within="5m", backoff="10ms"))
    await workers.start(app)
    jobs = await client.submit_many({"job": "sync", "key": "k", "id": n} for n in (1, 2, 3))
    await jobs[-1].result()
    jobs_done.set()

    await trail.reaches(6)
    paths, ids, outcomes = zip(*trail, strict=True)
    assert set(paths) == {"in"}
    assert [ids.index(each) for each in ids] == [0, 0, 0, 0, 4, 5]
    assert outcomes[0] == {"key": "k", "id": "1", "job": "sync", "state": "succeeded", "result": "é", "error": None} | {
        "args": {},
        "args_count": 0,
    }
    assert [(each["id"], each["error"]) for each in outcomes[4:]] == [("2", "no such customer"), ("3", None)]

    await client.submit("sync", key="gone")
    letters = await dead_letters(2)
    assert "410" in letters[1]["properties"]["headers"]["x-inturn-reason"]
    assert len(trail) == 7
    for secret in (SECRET[6:], "in-the-url"):
        assert secret not in f"{logs}{letters}{caplog.text}"


def test_a_mistake_in_a_webhook_shows_at_start(monkeypatch):
    app = App("unused")
    with pytest.raises(ValueError, match="https://"):
        app.webhook("crm", url="crm.example/in")
    app.webhook("crm", url="https://crm.example/in", secret_env="CRM_SECRET")
    with pytest.raises(InturnError, match="CRM_SECRET, which is not set"):
        webhooks.jobs(app)
    monkeypatch.setenv("CRM_SECRET", "not base64!")
    with pytest.raises(InturnError, match="base64") as raised:
        webhooks.jobs(app)
    assert "not base64!" not in str(raised.value)

    app.job(name="sync", webhook="crn")(lambda: None)
    with pytest.raises(ValueError, match='Did you mean "crm"'):
        app.check()
