"""Named tokens: what each may do and see, and what is recorded of it."""

import json
import re
from hashlib import sha256

import httpx
import pytest
from fastapi import APIRouter
from pydantic import SecretStr

from inturn import App, Context, Fail, InturnError
from inturn.http import create_api
from inturn.http.payloads import HIDDEN, as_shown
from inturn.http.rights import NEEDS
from inturn.http.routing import GuardedRoute
from inturn.http.tokens import ALL_RIGHTS, Token
from inturn.testing import TestApp
from inturn.wire.callbacks import Ticket
from inturn.wire.envelope import Message
from inturn.wire.status import JobStatus, KeyStatus
from tests.support.signals import PATIENCE, eventually


def entry(name, rights, secrets=None, **limits):
    digests = [sha256(secret.encode()).hexdigest() for secret in secrets or [name]]
    fields = {"sha256": digests, "rights": list(rights)} | limits
    return f"[{name}]\n" + "".join(f"{field} = {value!r}\n" for field, value in fields.items())


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


@pytest.fixture
def tokens(tmp_path, monkeypatch):
    """Writes the file. A token's secret is its name."""
    monkeypatch.setenv("INTURN_TOKENS_FILE", str(tmp_path / "tokens.toml"))
    monkeypatch.setattr("inturn.http.tokens._LOOK_SECONDS", -1)
    return lambda *entries: (tmp_path / "tokens.toml").write_text("\n".join(entries))


def without_a_broker(api):
    return httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://api")


async def test_every_route_names_its_rights_and_refuses_a_token_that_lacks_one(tokens, api_of, problem):
    tokens(*(entry(f"no-{right}", set(ALL_RIGHTS) - {right}) for right in ALL_RIGHTS))
    api = api_of(App("unused"))
    paths = {path: methods for path, methods in api.openapi()["paths"].items() if path.startswith("/v1/")}
    routes = {paths[path][method]["operationId"]: (method, path) for path in paths for method in paths[path]}
    assert routes.keys() == NEEDS.keys()
    async with without_a_broker(api) as http:
        for name, (method, path) in routes.items():
            assert method == "get" or {"operate", "submit", "signal"} & set(NEEDS[name]), name
            for right in NEEDS[name]:
                refused = await http.request(method, re.sub(r"\{\w+\}", "x", path), headers=bearer(f"no-{right}"))
                assert f'lacks the right "{right}"' in problem(refused, 403)["detail"], name


async def test_a_route_that_names_no_rights_is_closed(tokens, api_of):
    tokens(entry("reader", ["read"]))
    api = api_of(App("unused"))
    for path, router in (("/v1/unnamed", APIRouter(route_class=GuardedRoute)), ("/v1/unguarded", APIRouter())):

        @router.get(path)
        async def added() -> str:
            return "open"

        api.include_router(router)
    async with without_a_broker(api) as http:
        assert (await http.get("/v1/unnamed", headers=bearer("reader"))).status_code == 403
        assert (await http.get("/v1/unnamed", headers=bearer("token-of-the-test"))).json() == "open"
        assert (await http.get("/v1/unguarded", headers=bearer("reader"))).status_code == 500


async def test_tokens_are_rotated_and_revoked_with_no_restart(tokens, broker, monkeypatch, tmp_path):
    monkeypatch.setenv("INTURN_TOKEN", "root")
    monkeypatch.setenv("INTURN_TOKEN_PREVIOUS", "former-root")
    tokens(entry("billing", ["submit"], ["old"]))
    async with without_a_broker(create_api(App("unused"), broker.url)) as http:

        async def accepted():
            secrets = ("old", "new", "root", "former-root", sha256(b"old").hexdigest())
            return [each for each in secrets if (await http.get("/v1/token", headers=bearer(each))).is_success]

        assert await accepted() == ["old", "root", "former-root"]
        tokens(entry("billing", ["submit"], ["old", "new"]))
        assert await accepted() == ["old", "new", "root", "former-root"]
        tokens(entry("billing", ["submit"], ["new"]))
        for half_written in (None, "[billing", ""):
            if half_written is not None:
                tokens(half_written)
            assert await accepted() == ["new", "root", "former-root"]
        assert (await http.get("/v1/token", headers=bearer("new"))).json()["name"] == "billing"
        tokens("# Nobody.")
        assert await accepted() == ["root", "former-root"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[a", "not valid TOML"),
        ('a = "secret"', "Each token is a table"),
        ('[a]\nsha256 = "the-secret-itself"\nrights = "read"', "sha256"),
        (entry("a", ["raed"]), "'read'"),
        (entry("a", ["submit"], key_prefx="x"), 'Did you mean "key_prefix"'),
        (entry("a", ["operate"], jobs=["x"]), "cannot limit"),
        (entry("a", ["read"]) + entry("b", ["read"], ["a"]), "same sha256"),
    ],
)
def test_a_bad_tokens_file_stops_the_api_and_names_the_cause(tokens, text, words):
    tokens(text)
    with pytest.raises(InturnError, match=words) as raised:
        create_api(App("unused"))
    assert "secret-itself" not in str(raised.value)


@pytest.mark.partitions(1)
async def test_each_token_gets_its_share_and_leaves_its_name(app, tokens, workers, client, serve_api, problem, logs):
    @app.job
    async def charge(ctx: Context, card: SecretStr, note: str = "", fail: bool = False) -> str:
        await ctx.state.set("last", note)
        if fail:
            raise Fail(f"{note} was declined for {card.get_secret_value()}")
        return note

    @app.job
    async def wipe() -> None: ...

    tokens(
        entry("shop", ["submit", "read", "payloads"], jobs=["charge"], key_prefix="shop/"),
        entry("blind", ["submit"]),
        entry("viewer", ["read"]),
        entry("support", ["read", "payloads"]),
        entry("ann", ["operate"]),
    )
    await workers.start(app)
    http = await serve_api(app)
    good = {"job": "charge", "key": "shop/1", "id": "1", "args": {"card": "4242-4242", "note": "private"}}

    async def submit(token, job):
        return await http.post(f"/v1/jobs?wait={PATIENCE}", json=job, headers=bearer(token))

    for beyond in ({"job": "wipe", "args": {}}, {"key": "bank/1"}, {"urgent": True}):
        problem(await submit("shop", [good | {"id": "never"}, good | beyond]), 403)
    for token in ("shop", "token-of-the-test"):
        assert problem(await submit(token, good | {"submitter": "ann"}), 422)["field"] == "submitter"
    assert (await submit("shop", good)).json()["result"] == "private"
    assert (await submit("blind", good | {"key": "blind/1"})).json()["result"] is None
    await submit("shop", good | {"id": "2", "priority": "low", "args": good["args"] | {"fail": True}})

    status = (await http.get("/v1/keys/shop%2F1?history=true", headers=bearer("shop"))).json()
    assert [(job["id"], job["submitter"]) for job in status["finished"]] == [("2", "shop"), ("1", "shop")]
    for elsewhere in ("/v1/keys/bank%2F1", "/v1/jobs", "/v1/dead"):
        problem(await http.get(elsewhere, headers=bearer("shop")), 403)

    async def has_a_letter():
        return (await client.backlog()).dead

    await eventually(has_a_letter)
    for path in ("/v1/dead", "/v1/jobs?state=failed", "/v1/keys/shop%2F1?history=true", "/v1/keys/shop%2F1/jobs/1"):
        seen, hidden = [await http.get(path, headers=bearer(token)) for token in ("support", "viewer")]
        assert ("private" in seen.text, "4242" in seen.text) == (True, False), path
        assert (hidden.status_code, "private" in hidden.text) == (200, False), path
    assert (await http.get("/v1/dead", headers=bearer("viewer"))).json()["letters"][0]["reason"] == HIDDEN
    problem(await http.get("/v1/dead?reason=private", headers=bearer("viewer")), 403)

    await http.post("/v1/keys/shop%2F1/pause", headers=bearer("viewer"))
    assert "private" not in (await http.post("/v1/keys/shop%2F1/pause", headers=bearer("ann"))).text
    await http.post("/v1/jobs/cancel", json={"args": {"card": "4242-4242"}}, headers=bearer("ann"))
    actions = [(e["token"], e["action"], e["status"], e["details"]) for e in logs if e["event"] == "operator_action"]
    assert actions == [
        ("viewer", "pause_key", 403, {"key": "shop/1"}),
        ("ann", "pause_key", 200, {"key": "shop/1"}),
        ("ann", "cancel_jobs", 403, {"args": ["card"]}),
    ]


@pytest.mark.partitions(1)
async def test_a_known_id_gives_a_token_nothing_of_anothers_job(app, tokens, workers, client, serve_api, problem):
    @app.job
    async def charge(note: str = "") -> str:
        return note

    @app.job
    async def ship(ctx: Context, note: str = "") -> None:
        await ctx.signal("packed")

    tokens(
        entry("shop", ["submit", "payloads"], jobs=["charge"]),
        entry("robot", ["signal", "payloads"]),
        entry("support", ["submit", "read", "payloads"]),
        entry("ann", ["operate"]),
    )
    await workers.start(app)
    http = await serve_api(app)

    async def submit(token, **fields):
        job = {"job": "charge", "key": "k"} | fields
        return await http.post(f"/v1/jobs?wait={PATIENCE}", json=job, headers=bearer(token))

    await (await client.submit("charge", key="k", id="theirs", args={"note": "private"})).outcome(PATIENCE)
    taken = await submit("shop", id="theirs")
    assert (taken.status_code, taken.json()) == (202, {"key": "k", "id": "theirs"})
    assert (await submit("support", id="theirs")).json()["result"] == "private"
    for _ in ("first", "resend"):
        assert (await submit("shop", id="own", args={"note": "mine"})).json()["result"] == "mine"

    await client.submit("ship", key="k", id="parcel", args={"note": "private"})
    signalled = await http.post("/v1/keys/k/jobs/parcel/signals/other", headers=bearer("robot"))
    assert (signalled.status_code, "private" in signalled.text) == (200, False)
    for path in ("/v1/dead/retry", "/v1/dead/drop"):
        problem(await http.post(path, json={"reason": "a guess"}, headers=bearer("ann")), 403)


@pytest.mark.parametrize("state", ["scheduled", "queued", "waiting", "succeeded"])
def test_a_token_replaces_only_a_job_of_the_same_name(state):
    app, ran = App("shop", partitions=1), []

    @app.job
    async def charge(cents: int) -> None:
        ran.append(cents)

    @app.job
    async def ship(ctx: Context) -> None:
        await ctx.sleep("1h")
        await ctx.state.set("shipped", True)

    @app.job
    async def hold(ctx: Context) -> None:
        await ctx.sleep("1h")

    def replace(job_id, cents):
        fields = {"job": "charge", "id": job_id, "args": {"cents": cents}, "replace": True, "delay": "1d"}
        body = json.dumps(fields | {"submitter": "till"}).encode()
        test._harness.broker.publish(Message(app.names.jobs, "k", body))
        test.advance("1s")

    with TestApp(app) as test:
        if state == "queued":
            test.submit(hold, key="k")
        parcel = test.submit(ship, key="k", id="charge.1", delay="1h" if state == "scheduled" else None)
        test.advance("1h" if state == "succeeded" else "1s")
        assert parcel.state == state
        for job_id, cents in (("charge.1", 1), ("own", 2), ("own", 3)):
            replace(job_id, cents)
        test.advance("2d")
        (letter,) = test.dead_letters
        assert ('belongs to a job "ship"' in letter.reason, ran) == (True, [3])
        assert "shipped" in test.status("k").values


def test_a_token_with_a_prefix_is_shown_no_other_key():
    relatives = [{"key": "bank/1", "id": "1"}, {"key": "shop/2", "id": "1"}]
    job = JobStatus(
        key="shop/1",
        id="1",
        state="waiting",
        reason='waiting for a permit: the limit "tills", held by key "bank/1" (audit)',
        parent=relatives[0],
        children={"count": 2, "unfinished": 2, "waiting_for": relatives},
    )
    status = KeyStatus(key="shop/1", state="waiting", reason=job.reason, running=job, partition=0)
    shown = as_shown(status, Token(name="shop", rights=ALL_RIGHTS, key_prefix="shop/"), App("unused")).model_dump_json()
    assert ("bank/" in shown, "shop/2" in shown, "tills" in shown) == (False, True, True)


@pytest.mark.partitions(1)
async def test_a_signed_url_outlives_the_rotation_of_its_key(app, client, serve_api, monkeypatch):
    http = await serve_api(app)
    del http.headers["authorization"]
    monkeypatch.setenv("INTURN_PUBLIC_URL", str(http.base_url))
    monkeypatch.setenv("INTURN_SIGNING_KEY", "first")
    url = Ticket(app.name, "vendor", "1", client.clock() + 3_600_000, None, False).url
    monkeypatch.setenv("INTURN_SIGNING_KEY", "second")
    assert (await http.post(url)).status_code == 401
    monkeypatch.setenv("INTURN_SIGNING_KEY_PREVIOUS", "first")
    assert (await http.post(url)).status_code == 202
