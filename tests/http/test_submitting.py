import asyncio
import json
from urllib.parse import quote

import pytest

from inturn import App, Context, Fail
from inturn.http.connections import MAX_HEAD
from inturn.http.lists import MAX_LIST
from inturn.http.submitting import MAX_LIST_BODY
from inturn.runner.execution import execution_of
from inturn.wire.limits import MAX_BODY, MAX_WATCHERS_PER_JOB
from tests.support.signals import PATIENCE, eventually, reaches

pytestmark = pytest.mark.partitions(1)


@pytest.fixture
def app(app, trail):
    @app.job
    async def mark(ctx: Context, n: int = 0) -> int:
        trail.add((ctx.key, n))
        if n < 0:
            raise Fail("negative")
        return n * 2

    return app


async def test_jobs_are_accepted_run_in_order_and_not_repeated(app, workers, client, serve_api, trail):
    http = await serve_api(app)
    jobs = [{"job": "mark", "key": f"k{n % 3}", "args": {"n": n}} for n in range(300)]
    accepted = await http.post("/v1/jobs", json=jobs, headers={"idempotency-key": "list"})
    assert accepted.status_code == 202
    assert [receipt["key"] for receipt in accepted.json()] == [job["key"] for job in jobs]
    assert (await client.backlog()).jobs == 300

    await workers.start(app)
    again = await http.post("/v1/jobs?wait=1m", json=jobs, headers={"idempotency-key": '"list"'})
    assert again.status_code == 200
    assert [outcome["result"] for outcome in again.json()] == [n * 2 for n in range(300)]
    for key in range(3):
        assert [n for ran, n in trail if ran == f"k{key}"] == list(range(key, 300, 3))

    one = {"job": "mark", "key": 7, "args": {"n": "4"}}
    for _ in range(2):
        answer = await http.post("/v1/jobs?wait=1m", json=one, headers={"idempotency-key": "one"})
        assert answer.json().items() >= {"key": "7", "id": "one", "state": "succeeded", "result": 8}.items()
    assert trail[300:] == [("7", 4)]

    failed = await http.post("/v1/jobs?wait=1m", json=one | {"args": {"n": -1}})
    assert (failed.status_code, failed.json()["state"], failed.json()["error"]) == (200, "failed", "negative")
    later = await http.post("/v1/jobs?wait=1ms", json=one | {"id": "later", "delay": "1h"})
    assert (later.status_code, later.json()) == (202, {"key": "7", "id": "later"})
    await reaches(client.job(7, "later"), "scheduled")
    assert (await http.get(later.headers["location"])).json()["state"] == "scheduled"
    assert (await http.post("/v1/jobs", json=[])).json() == []


async def test_keys_and_ids_may_hold_any_character(app, workers, serve_api):
    await workers.start(app)
    http = await serve_api(app)
    for name in ("site/7/pause", "/", "a%2Fb", "100%", "交换机 1", "a?b#c+d", "k/jobs/x", "line\n", ".", ".."):
        done = await http.post("/v1/jobs?wait=1m", json={"job": "mark", "key": name, "id": name})
        status = (await http.get(done.headers["location"])).json()
        assert (status["key"], status["id"], status["state"]) == (name, name, "succeeded")
        assert (await http.get(f"/v1/keys/{quote(name, safe='').replace('.', '%2E')}")).json()["key"] == name


async def test_a_bad_request_names_its_field_and_sends_nothing(app, client, serve_api, problem):
    http = await serve_api(app)
    good = {"job": "mark", "key": "k"}
    deep = json.loads("[" * 70 + "]" * 70)
    for body, field, words in [
        (good | {"job": "makr"}, "job", 'Did you mean "mark"'),
        (good | {"job": "inturn.webhook.crm"}, "job", "kept for inturn"),
        (good | {"key": "inturn.limit.mark"}, "key", "kept for inturn"),
        ({"job": "mark"}, "key", "missing"),
        ({"key": "k"}, "job", "missing"),
        (good | {"key": "k" * 256}, "key", "255"),
        (good | {"args": {"n": "many"}}, "args.n", "integer"),
        (good | {"args": {"m": 1}}, "args.m", "Unknown"),
        (good | {"args": 0}, "args", "dictionary"),
        (good | {"dealy": "1m"}, "dealy", 'Did you mean "delay"'),
        (good | {"at": "2030-01-01T00:00:00"}, "at", "offset"),
        (good | {"args": {"n": deep}}, None, "nested"),
        ([good, good, good | {"args": {"n": []}}], "2.args.n", "Nothing was sent"),
        ([good, 5], "1", "JSON object"),
        ([good, good | {"args": {"n": deep}}], "1", "nested"),
        ("mark", None, "JSON object"),
    ]:
        document = problem(await http.post("/v1/jobs", json=body), 422)
        assert (document.get("field"), words in document["detail"]) == (field, True), document
    for content, words in [(b"", "not valid JSON"), (b"[{", "not valid JSON"), (b"[" * 500_000, "nested")]:
        assert words in problem(await http.post("/v1/jobs", content=content), 422)["detail"]
    for query, field in [("wait=soon", "wait"), ("wait=2h", "wait"), ("delay=1h", "delay")]:
        assert problem(await http.post(f"/v1/jobs?{query}", json=good), 422)["field"] == field
    long_key = await http.post("/v1/jobs", json=good, headers={"idempotency-key": "x" * 201})
    assert problem(long_key, 422)["field"] == "Idempotency-Key"

    assert "1 MB" in problem(await http.post("/v1/jobs", json=good | {"id": "x" * MAX_BODY}), 413)["detail"]
    assert "10,000" in problem(await http.post("/v1/jobs", json=[good] * (MAX_LIST + 1)), 413)["detail"]
    backlog = await client.backlog()
    assert (backlog.jobs, backlog.control) == (0, 0)


@pytest.mark.parametrize(("path", "limit"), [("/v1/jobs", MAX_LIST_BODY), ("/v1/callbacks/vendor/1", MAX_BODY)])
async def test_a_body_past_the_limit_is_refused_before_it_ends(serve_api, path, limit):
    http = await serve_api(App("unused"))
    head = f"POST {path} HTTP/1.1\r\nHost: api\r\nAuthorization: {http.headers['authorization']}\r\n".encode()
    declared = b"Content-Length: %d\r\n\r\n" % (limit + 1)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (limit + 1, b" " * (limit + 1))
    for rest in (declared, chunked):
        reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
        writer.write(head + rest)
        assert (await reader.readline()).startswith(b"HTTP/1.1 413")
        writer.close()


async def test_headers_that_never_end_are_refused(serve_api):
    http = await serve_api(App("unused"))
    assert (await http.get("/healthz", headers={"padding": "x" * (MAX_HEAD - 1_000)})).status_code == 200
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    writer.write(b"GET /healthz HTTP/1.1\r\nPadding: ".ljust(MAX_HEAD + 1, b"x"))
    assert (await asyncio.wait_for(reader.readline(), PATIENCE)).startswith(b"HTTP/1.1 400")
    writer.close()


async def test_nothing_is_accepted_while_the_broker_is_away(app, client, serve_api, proxy, problem, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")
    app.hook("callback", secret_env="SECRET")
    app.hook("job", job="mark", key_field="key", secret_env="SECRET")
    proxy.refuse()
    # With so long a timeout, a 503 cannot have come from waiting it out.
    http, job = await serve_api(app, proxy.url, "1h"), {"job": "mark", "key": "k"}
    assert (await http.get("/healthz")).status_code == 200
    for response in await asyncio.gather(
        http.post("/v1/jobs", json=job),
        http.post("/v1/callbacks/vendor/1"),
        http.get("/v1/callbacks/vendor/1?wait=1h"),
        http.get("/v1/keys/k"),
        http.get("/readyz"),
    ):
        problem(response, 503)
        assert response.headers["retry-after"].isdecimal()
        assert proxy.url.partition("@")[0].rpartition(":")[2] not in response.text

    async def is_ready(http):
        return (await http.get("/readyz")).is_success

    proxy.restore()
    await eventually(lambda: is_ready(http))
    assert (await http.post("/v1/jobs", json=job)).status_code == 202
    assert (await client.backlog()).jobs == 1

    impatient = await serve_api(app, proxy.url, "200ms")
    await eventually(lambda: is_ready(impatient))
    proxy.blackhole(replies_only=True)
    unconfirmed = problem(await impatient.post("/v1/jobs", json=job | {"id": "maybe"}), 503)
    assert unconfirmed["unconfirmed"] == [{"key": "k", "id": "maybe"}]
    for path in ("/v1/callbacks/vendor/1", "/hooks/callback/s3cret?serial=1", "/hooks/job/s3cret?key=k"):
        assert "did not confirm" in problem(await impatient.post(path), 503)["detail"]
    proxy.restore()


async def test_the_callers_trace_goes_with_the_job(app, workers, serve_api):
    @app.job
    async def traced(ctx: Context) -> str:
        return execution_of(ctx).job.trace or ""

    await workers.start(app)
    http, trace, traces = await serve_api(app), f"00-{'ab' * 16}-{'cd' * 8}-01", []
    for headers in ({"traceparent": trace}, {}, {"traceparent": "nonsense"}):
        done = await http.post("/v1/jobs?wait=1m", json={"job": "traced", "key": "k"}, headers=headers)
        traces.append(done.json()["result"])
    assert [each[:35] == trace[:35] for each in traces] == [True, False, False]
    assert "nonsense" not in traces


async def test_a_wait_travels_with_its_job_and_outlives_the_connection(app, workers, client, serve_api, proxy, trail):
    http, job = await serve_api(app, proxy.url), {"job": "mark", "key": "k", "args": {"n": 2}}

    async def queued():
        backlog = await client.backlog()
        return backlog.jobs, backlog.control

    async def has_both_jobs():
        return (await queued())[0] == 2

    # The first wait has the reply queue made, so it needs a request of its own.
    first = asyncio.create_task(http.post("/v1/jobs?wait=1m", json=job))

    async def has_asked():
        return await queued() == (1, 1)

    await eventually(has_asked)
    waiting = asyncio.create_task(http.post("/v1/jobs?wait=1m", json=job | {"key": "other"}))
    await eventually(has_both_jobs)
    assert await queued() == (2, 1)

    proxy.drop()
    await workers.start(app)
    assert (await waiting).json().items() >= {"key": "other", "state": "succeeded", "result": 4}.items()
    assert (await first).json()["result"] == 4
    assert sorted(trail) == [("k", 2), ("other", 2)]


@pytest.mark.parametrize("same", [{"id": "once"}, {"id": "latest", "replace": True}])
async def test_a_list_that_names_one_job_many_times_is_one_caller(app, workers, client, serve_api, same):
    http = await serve_api(app)
    jobs = [{"job": "mark", "key": "k", "args": {"n": 1}} | same] * (MAX_WATCHERS_PER_JOB + 1)
    jobs.append({"job": "mark", "key": "other", "args": {"n": 2}} | same)
    await workers.start(app)
    await client.pause("k", new=True)
    # The reply queue is made now, so that the list's jobs can carry their waits.
    await http.post("/v1/jobs?wait=1m", json={"job": "mark", "key": "first"})

    waiting = asyncio.create_task(http.post("/v1/jobs?wait=1m", json=jobs))

    async def has_run_the_last():
        return bool((await client.status("other", history=True)).finished)

    await eventually(has_run_the_last)
    await client.resume("k")
    response = await waiting
    assert response.status_code == 200
    assert [outcome["result"] for outcome in response.json()] == [2] * (MAX_WATCHERS_PER_JOB + 1) + [4]
