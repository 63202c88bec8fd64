import asyncio
import time

import httpx
import pytest

from inturn import Context, InturnError
from inturn.dev.broker.process import Port
from inturn.wire.callbacks import Ticket
from tests.support.processes import Processes
from tests.support.signals import PATIENCE, eventually

pytestmark = pytest.mark.partitions(1)


async def mailboxes_reach(client, count):
    async def there():
        return [partition.mailboxes for partition in await client.partitions()] == [count]

    await eventually(there)


@pytest.fixture
def ports():
    reserved = [Port(), Port()]
    yield [port.number for port in reserved]
    for port in reserved:
        port.release()


async def test_the_waiter_is_on_one_api_process_and_the_callback_on_another(
    app, broker, workers, client, ports, tmp_path, monkeypatch
):
    (tmp_path / "shop.py").write_text(
        f"from inturn import App\napp = App({app.name!r}, partitions=1)\napp.hook('vendor', secret_env='HOOK')\n"
    )
    secrets = {"INTURN_TOKEN": "the-token", "INTURN_SIGNING_KEY": "the-signing-key", "HOOK": "the-hook-secret"}
    env = secrets | {"INTURN_URL": broker.url, "INTURN_LOG_LEVEL": "debug"}
    await workers.start(app)
    with Processes() as processes:
        apis = [processes.inturn("api", "shop:app", f"--port={port}", env=env, cwd=tmp_path) for port in ports]
        for api in apis:
            await asyncio.to_thread(api.wait_for, "http_listening")
        first, second = (f"http://127.0.0.1:{port}" for port in ports)
        monkeypatch.setenv("INTURN_PUBLIC_URL", second)
        monkeypatch.setenv("INTURN_SIGNING_KEY", secrets["INTURN_SIGNING_KEY"])
        signed = Ticket(app.name, "vendor", "signed", client.clock() + 3_600_000, None, False).url
        token = {"authorization": "Bearer the-token"}

        async with httpx.AsyncClient(timeout=PATIENCE, trust_env=False) as http:
            waits = [
                asyncio.create_task(http.get(f"{first}/v1/callbacks/vendor/{serial}?wait=1h", headers=token))
                for serial in ("a%2Fb", "signed", "hooked", "unanswered")
            ]
            await mailboxes_reach(client, 4)
            image = token | {"content-type": "image/png"}
            await http.post(f"{second}/v1/callbacks/vendor/a%2Fb", content=b"\x89\x00\xff", headers=image)
            await http.post(signed, json={"n": 1})
            await http.post(f"{second}/hooks/vendor/the-hook-secret", data={"serial": "hooked"})
            await http.post(f"{second}/hooks/vendor/the-hook-secret", data={"no serial": ""})
            assert [(each.content, each.headers["content-type"]) for each in await asyncio.gather(*waits[:3])] == [
                (b"\x89\x00\xff", "image/png"),
                (b'{"n":1}', "application/json"),
                (b"serial=hooked", "application/x-www-form-urlencoded"),
            ]

            assert await asyncio.gather(*(asyncio.to_thread(api.stop) for api in apis)) == [0, 0]
            interrupted = await waits[3]
            assert (interrupted.status_code, "retry-after" in interrupted.headers) == (503, True)
        await mailboxes_reach(client, 3)
        assert apis[1].events("hook_refused", hook="vendor")
        for secret in (*secrets.values(), signed.rpartition("=")[2]):
            assert secret not in apis[0].output + apis[1].output


async def test_a_signed_url_opens_one_mailbox_for_a_time(app, workers, client, serve_api, problem, monkeypatch):
    await workers.start(app)
    http = await serve_api(app)
    token = {"authorization": http.headers.pop("authorization")}
    monkeypatch.delenv("INTURN_SIGNING_KEY", raising=False)
    monkeypatch.setenv("INTURN_PUBLIC_URL", f"{http.base_url}/")
    async with client.expect("vendor", serial="A17", timeout="1h") as ticket:
        with pytest.raises(InturnError, match="INTURN_SIGNING_KEY"):
            _ = ticket.url
        keyless = await http.post("/v1/callbacks/vendor/A17?expires=9999999999&signature=0")
        assert "INTURN_SIGNING_KEY" in problem(keyless, 401)["detail"]
        monkeypatch.setenv("INTURN_SIGNING_KEY", "signing key")
        url, now = ticket.url, int(time.time() * 1000)
        for wrong in (
            url.replace("A17", "A18"),
            url.replace("/vendor/", "/other/"),
            url.replace("expires=", "expires=1"),
            url + "é",
            url.partition("?")[0],
            Ticket("other-app", "vendor", "A17", now + 3_600_000, None, False).url,
            Ticket(app.name, "vendor", "A17", now - 2_000, None, False).url,
        ):
            problem(await http.post(wrong, content="wrong"), 401)
        problem(await http.get(url), 401)
        problem(await http.get("/v1/callbacks/vendor/A17", headers=token), 404)

        page = "<script>alert(1)</script>"
        delivered = await http.post(f"{url}&vendor=adds", content=page, headers={"content-type": "text/html"})
        assert delivered.status_code == 202
        assert (await ticket).text == page
    looked = await http.get("/v1/callbacks/vendor/A17", headers=token)
    assert (looked.text, looked.headers["content-security-policy"]) == (page, "sandbox")

    for serial in ("..", "a/b", "a%2Fb"):
        async with client.expect("vendor", serial=serial, timeout="1h") as ticket:
            assert (await http.post(ticket.url, content=serial)).status_code == 202
            assert (await ticket).text == serial

    await client.deliver("vendor", "odd", b"", content_type="text/plain\r\nSet-Cookie: a=b")
    odd = await http.get("/v1/callbacks/vendor/odd", headers=token)
    assert (odd.headers["content-type"], "set-cookie" in odd.headers) == ("application/octet-stream", False)


async def test_a_caller_that_hangs_up_leaves_nothing(app, workers, client, serve_asgi, api_of):
    @app.job
    async def ping() -> None: ...

    await workers.start(app)
    api = api_of(app)
    http = await serve_asgi(api)
    later = {"job": "ping", "key": "k", "id": "later", "delay": "1h"}
    await http.post("/v1/jobs", json=later)
    calls = [asyncio.create_task(http.get(f"/v1/callbacks/vendor/{serial}?wait=1h")) for serial in range(5)]
    calls.append(asyncio.create_task(http.post("/v1/jobs?wait=1h", json=later)))
    calls.append(asyncio.create_task(http.get("/v1/keys/k/jobs/later?wait=1h")))
    await mailboxes_reach(client, 5)
    await eventually(lambda: len(api.state.client.transport._open) == 7)
    for call in calls:
        call.cancel()
    await mailboxes_reach(client, 0)
    await eventually(lambda: not api.state.client.transport._open)


async def test_with_no_worker_a_callback_is_not_called_missing(app, serve_api, problem):
    http = await serve_api(app)
    assert (await http.post("/v1/callbacks/vendor/1", content="here")).status_code == 202
    assert "No worker" in problem(await http.get("/v1/callbacks/vendor/1?wait=1ms"), 503)["detail"]


async def test_a_signal_and_later_callbacks_go_over_http(app, workers, client, serve_api, problem):
    @app.job
    async def approved(ctx: Context):
        return [await ctx.signal("go"), await ctx.signal("go")]

    await workers.start(app)
    http, job = await serve_api(app), await client.submit(approved, key="sw/1", id="j")
    path = "/v1/keys/sw%2F1/jobs/j/signals/go"
    problem(await http.post(path, content="{"), 422)
    for _ in range(2):
        assert (await http.post(path, json={"by": "ann"}, headers={"idempotency-key": "once"})).status_code == 200
    await http.post(path)
    assert await job.result() == [{"by": "ann"}, None]
    problem(await http.post(path), 409)

    for text in ("queued", "done"):
        await http.post("/v1/callbacks/vendor/7", content=text)
    answers = [await http.get("/v1/callbacks/vendor/7", params={"after": after}) for after in range(3)]
    assert ([each.text for each in answers[:2]], answers[2].status_code) == (["queued", "done"], 404)
