import asyncio
import logging
import re
import socket

import httpx
import pytest
import uvicorn
from fastapi import FastAPI

from inturn import App, InturnError
from inturn.http import create_api
from inturn.http.server import serve
from tests.support.signals import eventually


async def test_every_route_of_the_api_needs_the_token(serve_api, problem):
    http = await serve_api(App("unused"))
    token = http.headers.pop("authorization").split()[1]
    paths = (await http.get("/openapi.json")).json()["paths"]
    guarded = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1/")]
    assert len(guarded) > 25
    for method, path in guarded:
        response = await http.request(method, re.sub(r"\{\w+\}", "x", path))
        problem(response, 401)
        assert response.headers["www-authenticate"] == "Bearer"
    for wrong in (f"Bearer {token}x", f"Bearer {token[:-1]}", f"Basic {token}", token, "Bearer", "Bearer é".encode()):
        problem(await http.get("/v1/nothing", headers={"authorization": wrong}), 401)

    http.headers["authorization"] = f"bearer {token}"
    problem(await http.get("/v1/nothing"), 404)
    problem(await http.put("/v1/jobs"), 405)
    problem(await http.get("/v1/keys/%FF"), 422)
    assert "does not exist" in problem(await http.get("/readyz"), 503)["detail"]


def test_the_api_does_not_start_without_its_secrets(monkeypatch):
    monkeypatch.delenv("INTURN_TOKEN", raising=False)
    app = App("unused")
    for token in (None, " "):
        with pytest.raises(InturnError, match="INTURN_TOKEN"):
            create_api(app, token=token)
    app.hook("my-vendor")
    with pytest.raises(InturnError, match="INTURN_HOOK_MY_VENDOR_SECRET"):
        create_api(app, token="t")


async def test_a_port_in_use_is_an_error_and_not_an_exit():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InturnError, match="already in use"):
        await serve(FastAPI(), *taken.getsockname(), asyncio.Event())


@pytest.mark.partitions(1)
async def test_mounted_under_a_prefix_it_works_and_logs_no_secret(app, workers, client, api_of, monkeypatch, caplog):
    @app.job
    async def ping() -> str:
        return "pong"

    app.hook("vendor")
    monkeypatch.setenv("INTURN_HOOK_VENDOR_SECRET", "hush/hush")
    monkeypatch.setenv("INTURN_SIGNING_KEY", "signing key")
    await workers.start(app)
    theirs, api = FastAPI(), api_of(app)
    theirs.mount("/my jobs", api)
    server = uvicorn.Server(uvicorn.Config(theirs, host="127.0.0.1", port=0, log_config=None))
    caplog.set_level(logging.INFO, "uvicorn.access")
    serving = asyncio.create_task(server.serve())
    try:
        await eventually(lambda: server.started)
        base = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/my%20jobs"
        monkeypatch.setenv("INTURN_PUBLIC_URL", base)
        token = {"authorization": "Bearer token-of-the-test"}
        async with httpx.AsyncClient(base_url=base, timeout=60, trust_env=False) as http:
            assert (await http.get("/v1/keys/a%2Fb")).status_code == 401
            done = await http.post("/v1/jobs?wait=1m", json={"job": "ping", "key": "a/b"}, headers=token)
            assert (await http.get(done.url.join(done.headers["location"]), headers=token)).json()["result"] == "pong"

            assert (await http.get("/hooks/vendor/hush%2Fhush?serial=1")).text == "SUCCESS"
            async with client.expect("vendor", serial="a/b") as ticket:
                await http.post(ticket.url, content="signed")
                assert (await ticket).text == "signed"

            page = await http.get("/docs")
            addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text)
            assert len(addresses) == 4
            for address in addresses:
                assert address.startswith("/my jobs/")
                assert (await http.get(page.url.join(address))).status_code == 200
            assert "hush" not in (await http.get("/metrics")).text
    finally:
        server.should_exit = True
        await serving
        await api.state.client.close()
    assert "/hooks/vendor/***" in caplog.text
    assert "hush" not in caplog.text
    assert ticket.url.rpartition("=")[2] not in caplog.text


@pytest.mark.partitions(1)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
async def test_a_test_client_may_use_a_new_event_loop_for_each_request(app, client, api_of):
    @app.job
    async def ping() -> None: ...

    transport, token = httpx.ASGITransport(api_of(app)), {"authorization": "Bearer token-of-the-test"}

    async def submit():
        async with httpx.AsyncClient(transport=transport, base_url="http://api", headers=token) as http:
            return (await http.post("/v1/jobs", json={"job": "ping", "key": "k"})).status_code

    assert [await asyncio.to_thread(asyncio.run, submit()) for _ in range(2)] == [202, 202]
    assert (await client.backlog()).jobs == 2
