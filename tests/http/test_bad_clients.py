import asyncio
import json
import tracemalloc
from contextlib import suppress

import pytest

from inturn import App
from inturn.http.lists import members_of
from inturn.http.problems import HttpError
from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MB
from tests.support.signals import PATIENCE

SUBMIT = b"POST /v1/jobs HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n"


async def opened(http, sent):
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    writer.write(sent)
    return reader, writer


async def is_hung_up_on(reader, writer):
    with suppress(ConnectionError):
        await asyncio.wait_for(reader.read(), PATIENCE)
    writer.close()


@pytest.mark.partitions(1)
async def test_a_request_that_stalls_is_hung_up_on_but_one_that_waits_is_not(app, workers, serve_api, monkeypatch):
    monkeypatch.setattr("inturn.http.connections.HEAD_SECONDS", 1)
    monkeypatch.setattr("inturn.http.connections.BODY_SECONDS", 1)
    may_end = asyncio.Event()

    @app.job
    async def slow() -> None:
        await may_end.wait()

    await workers.start(app)
    http = await serve_api(app)
    waiting = asyncio.create_task(http.post(f"/v1/jobs?wait={PATIENCE}", json={"job": "slow", "key": "k"}))
    token = f"Authorization: {http.headers['authorization']}\r\n".encode()
    stalls = [b"", b"\r\n", SUBMIT, SUBMIT + b"\r\n{", SUBMIT + token + b"\r\n{"]
    stalls.append(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /he")
    for _ in range(2):
        await asyncio.gather(*[is_hung_up_on(*await opened(http, sent)) for sent in stalls])
    may_end.set()
    assert (await waiting).json()["state"] == "succeeded"


async def test_silent_connections_make_room_for_a_real_caller(serve_api, monkeypatch):
    monkeypatch.setattr("inturn.http.connections.HEAD_SECONDS", 3_600)
    monkeypatch.setattr("inturn.http.connections.resource.getrlimit", lambda _: (12, 12))
    http = await serve_api(App("unused"))
    silent = [await opened(http, b"") for _ in range(20)]
    assert (await http.get("/healthz")).status_code == 200
    await asyncio.gather(*[is_hung_up_on(*each) for each in silent[:10]])
    assert not silent[-1][0].at_eof()
    for _, writer in silent:
        writer.close()


@pytest.mark.parametrize(
    ("start", "member", "error"), [(b"[", b"{},", HttpError), (b'[{"args":[', b"{},", InvalidRequest)]
)
def test_a_list_past_its_limits_is_refused_before_it_is_parsed(start, member, error):
    body = start + member * (8 * MB // len(member) - 10)
    tracemalloc.start()
    try:
        with pytest.raises(error, match="limit"):
            members_of(body)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


def test_a_list_is_cut_where_json_cuts_it():
    for members in ([], [{}], [{"a": '],"\\', "b": [1, {"c": "}"}]}, "x,y", 1.5, None, [[], []]]):
        for text in (json.dumps(members), f"\ufeff {json.dumps(members, indent=1)}\n"):
            assert [json.loads(each) for each in members_of(text.encode())] == members
    for broken in (b"[", b"[{}", b"[{},", b"[{}]]", b"[{}] x", b'["a]', b"[{}}"):
        with pytest.raises(InvalidRequest, match="not valid JSON"):
            members_of(broken)


async def test_the_documents_are_written_once_and_ask_for_no_more_than_a_submit_needs(serve_api, monkeypatch):
    app = App("unused")

    @app.job
    async def upgrade(version: str, default: int = 3) -> None: ...

    http = await serve_api(app)
    first = await http.get("/asyncapi.json")
    monkeypatch.setattr("inturn.http.api.asyncapi", None)
    assert (await http.get("/asyncapi.json")).json() == first.json()

    document = (await http.get("/openapi.json")).json()
    example = document["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert example == {"job": "upgrade", "key": "example-1", "args": {"version": "text"}}
    (variant,) = document["components"]["schemas"]["Submission"]["oneOf"]
    arguments = document["components"]["schemas"]["args.upgrade_args"]["properties"]
    assert not any("default" in field for field in (*variant["properties"].values(), *arguments.values()))
    assert arguments["default"]["description"] == "By default `3`."
