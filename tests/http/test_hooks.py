import asyncio
import hmac
import threading

import pytest

from inturn import App, Context, InturnError
from inturn.hooks import GitHub, Reply, Request, Submit
from tests.support.signals import PATIENCE, reaches

pytestmark = pytest.mark.partitions(1)


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")


async def test_a_hook_delivers_callbacks_and_answers_only_when_the_broker_has_them(
    app, workers, client, serve_api, proxy, problem
):
    app.hook("plain", secret_env="SECRET")
    app.hook(
        "bank",
        serial_field="sn",
        source_field="kind",
        body_field="data",
        reply="<ok/>",
        reply_type="text/xml",
        secret_env="SECRET",
    )
    http = await serve_api(app, proxy.url)
    del http.headers["authorization"]
    xml = "<r><kind>USER</kind><sn>3</sn><data>three</data></r>"
    answers = [
        await http.get("/hooks/plain/s3cret?serial=1&name=Ann"),
        await http.post("/hooks/plain/s3cret?serial=2", content=b"\xff\x00"),
        await http.post("/hooks/bank/s3cret", content=xml),
        await http.post("/hooks/bank/s3cret?kind=BILL", json={"sn": 3, "data": {"due": 5}}),
        await http.post("/hooks/bank/s3cret", data={"kind": "SCAN", "sn": "4"}, files={"data": ("a.png", b"\x89PNG")}),
    ]
    assert [(each.status_code, each.text) for each in answers] == [(200, "SUCCESS")] * 2 + [(200, "<ok/>")] * 3
    assert answers[2].headers["content-type"].startswith("text/xml")

    for path in ("plain/s3cre", "plain/s3cret2", "plain/é", "other/s3cret"):
        problem(await http.get(f"/hooks/{path}?serial=5"), 404)
    assert problem(await http.post("/hooks/bank/s3cret", json={"kind": "USER"}), 422)["field"] == "sn"
    problem(await http.post("/hooks/plain/s3cret?serial=5", content=b"x" * (2**20 + 1)), 413)
    assert (await client.backlog()).control == 5
    proxy.refuse()
    problem(await http.get("/hooks/plain/s3cret?serial=5"), 503)

    await workers.start(app)
    for source, serial, body, content_type in [
        ("plain", 1, b"serial=1&name=Ann", "application/x-www-form-urlencoded"),
        ("plain", 2, b"\xff\x00", None),
        ("USER", 3, b"three", "text/plain; charset=utf-8"),
        ("BILL", 3, b'{"due":5}', "application/json"),
        ("SCAN", 4, b"\x89PNG", "image/png"),
    ]:
        async with client.expect(source, serial=serial) as ticket:
            callback = await ticket
        assert (callback.body, callback.content_type) == (body, content_type)


async def test_a_hook_submits_a_job_once_however_often_the_vendor_calls(
    app, workers, client, serve_api, trail, problem
):
    @app.job
    async def paid(ctx: Context, amount: int, currency: str = "EUR", raw: str = "") -> None:
        trail.add((ctx.key, ctx.id, amount, currency, raw))

    @app.job
    async def anything(**fields) -> dict:
        return fields

    common = {"key_field": "account", "id_field": "event", "secret_env": "SECRET"}
    app.hook("paid", job=paid, arg_fields={"amount": "total.cents"}, body_arg="raw", **common)
    app.hook("later", job="paid", delay="1h", **common)
    app.hook("inner", job=anything, body_field="data", **common)
    await workers.start(app)
    http = await serve_api(app)

    xml = "<e><account>007</account><event>1</event><total><cents>5</cents></total><new>ignored</new></e>"
    for _ in range(2):
        assert (await http.post("/hooks/paid/s3cret", content=xml)).text == "SUCCESS"
    await http.get("/hooks/paid/s3cret?account=007&event=2&total.cents=6&currency=USD")
    await client.job("007", 2).result()
    assert trail == [
        ("007", "1", 5, "EUR", xml),
        ("007", "2", 6, "USD", "account=007&event=2&total.cents=6&currency=USD"),
    ]

    await http.post("/hooks/later/s3cret", data={"account": "a", "event": "3", "amount": "7"})
    await reaches(client.job("a", 3), "scheduled")
    await http.post("/hooks/inner/s3cret", json={"account": "b", "event": 4, "data": {"x": [1], "y": None}})
    assert await client.job("b", 4).result() == {"x": [1], "y": None}

    for query, field in [
        ("account=a&event=5&amount=lots", "args.amount"),
        ("account=a&amount=1", "event"),
        ("account=inturn.calendar&event=5&amount=1", "key"),
    ]:
        assert problem(await http.get(f"/hooks/later/s3cret?{query}"), 422)["field"] == field


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"job": "piad", "key_field": "k"}, 'Did you mean "paid"'),
        ({"job": "paid"}, "needs key_field"),
        ({"job": "paid", "key_field": "k", "serial_field": "s"}, "takes no serial_field"),
        ({"job": "paid", "key_field": "k", "arg_fields": {"amuont": "a"}}, 'Did you mean "amount"'),
        ({"job": "paid", "key_field": "k", "delay": "soon"}, "soon"),
        ({"delay": "1m"}, "has no job="),
        ({"source": "a/b"}, "source"),
        ({"secret_env": "hunter2!"}, "not the secret itself"),
    ],
)
def test_a_mistake_in_a_hook_shows_at_start(options, cause):
    app = App("unused")

    @app.job
    async def paid(amount: int) -> None: ...

    with pytest.raises(ValueError, match=cause):
        app.hook("vendor", **options)
        app.check()


def signed(body, secret="s3cret"):
    signature = hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()
    return {"content": body, "headers": {"x-hub-signature-256": f"sha256={signature}", "x-github-delivery": "d1"}}


async def test_a_signed_hook_runs_only_what_is_signed_and_answers_only_when_the_broker_has_it(
    app, workers, client, serve_api, proxy, problem, trail, logs
):
    @app.job
    async def build(ctx: Context) -> None:
        trail.add((ctx.key, ctx.id))

    @app.hook("github", verify=GitHub(secret_env="SECRET"))
    def github(request: Request):
        if repo := request.json()["repo"]:
            return [Submit(build, key=repo), Reply("queued", headers={"X-Repo": repo})]

    http = await serve_api(app, proxy.url)
    del http.headers["authorization"]
    for _ in range(2):
        answer = await http.post("/hooks/github", **signed('{"repo": "a"}'))
        assert (answer.status_code, answer.text, answer.headers["x-repo"]) == (200, "queued", "a")
    problem(await http.post("/hooks/github", content='{"repo": "b"}'), 401)
    problem(await http.post("/hooks/github", **signed('{"repo": "b"}', "other")), 401)
    problem(await http.post("/hooks/github/s3cret", **signed('{"repo": "b"}')), 404)
    problem(await http.post("/hooks/github", **signed('{"repo": ')), 422)
    problem(await http.post("/hooks/github", **signed("{}")), 500)
    assert (await client.backlog()).jobs == 2
    proxy.refuse()
    problem(await http.post("/hooks/github", **signed('{"repo": "b"}')), 503)
    assert (await http.post("/hooks/github", **signed('{"repo": null}'))).status_code == 200
    assert "s3cret" not in str(logs)
    assert "KeyError" in next(line["traceback"] for line in logs if line["event"] == "hook_failed")

    await workers.start(app)
    await (await client.submit("build", key="a", id="last")).result()
    assert trail == [("a", "github:d1"), ("a", "last")]


async def test_a_function_that_blocks_holds_up_no_other_call(app, serve_api, problem, monkeypatch):
    monkeypatch.setenv("SECRET_PREVIOUS", "older")
    both = threading.Barrier(2)

    @app.hook("slow", secret_env="SECRET")
    def slow(request: Request) -> None:
        both.wait(PATIENCE)

    http = await serve_api(app)
    answers = await asyncio.gather(http.post("/hooks/slow/s3cret"), http.post("/hooks/slow/older"))
    assert [answer.text for answer in answers] == ["SUCCESS"] * 2
    problem(await http.post("/hooks/slow"), 404)


def test_the_api_does_not_start_without_a_verifiers_secret(api_of):
    app = App("unused")
    app.hook("github", verify=GitHub(secret_env="NOT_SET"))
    with pytest.raises(InturnError, match="NOT_SET"):
        api_of(app)
