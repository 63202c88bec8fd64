import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from inturn import App, Context, InturnError, InvalidRequest
from inturn.broker import PublishResult
from inturn.declarative import load
from inturn.hooks import Deliver, Hmac, Reply, Request, Stripe, Submit, Unverified
from inturn.testing import TestApp
from inturn.testing.links import MemoryChannel


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shop(ran):
    app = App("shop", partitions=2)

    @app.job
    async def record(ctx: Context, n: int = 0) -> None:
        ran.append((ctx.key, n))

    return app


def test_a_function_submits_delivers_replies_or_ignores(shop, ran):
    @shop.job
    async def waits(ctx: Context) -> str:
        return (await (await ctx.expect("BANK", serial="7"))).json()["kind"]

    @shop.hook("bank")
    def bank(request: Request):
        if request.field("kind") == "ping":
            return None
        return [
            Submit("record", key=request.query["account"], args={"n": int(request.headers["X-N"])}),
            Submit("record", key="later", delay="1h", expires="1d"),
            Deliver("BANK", 7),
            Reply({"ok": True}, status=202),
        ]

    with TestApp(shop) as test:
        waiting = test.submit(waits, key="w")
        assert test.call_hook("bank", {"kind": "ping"}) == Reply("SUCCESS")
        reply = test.call_hook("bank", {"kind": "paid"}, query={"account": "a"}, headers={"x-n": "5"})
        assert (reply.status, reply.text, reply.content_type) == (202, '{"ok":true}', "application/json")
        assert (ran, waiting.result()) == ([("a", 5)], "paid")
        test.advance("1h")
        assert ran[1:] == [("later", 0)]


def test_submit_passes_on_every_option_of_a_submission(shop):
    options = {"priority": "high", "tenant": "acme", "meta": {"by": "ops"}}
    shop.hook("vendor")(lambda request: Submit("record", key="k", id="1", **options))
    with TestApp(shop) as test:
        test.wait(test.client.pause("k"))
        test.call_hook("vendor")
        assert test.job("k", "1").status().model_dump(include=set(options)) == options


def test_an_event_that_comes_again_runs_once_for_each_hook(shop, ran):
    for name in ("one", "two"):

        @shop.hook(name, verify=Stripe(secret_env="UNSET"))
        async def twice(request: Request):
            return [Submit("record", key="k", args={"n": n}) for n in (1, 2)]

    with TestApp(shop) as test:
        for name, event in [
            ("one", "evt_1"),
            ("one", "evt_1"),
            ("two", "evt_1"),
            ("one", "e" * 300),
            ("one", "e" * 300),
        ]:
            test.call_hook(name, id=event)
    assert ran == [("k", 1), ("k", 2)] * 3


@pytest.mark.parametrize(
    ("returned", "error", "cause"),
    [
        (Submit("recrod", key="k"), InvalidRequest, 'Did you mean "record"'),
        (Submit("record", key="k", dealy="1h"), InvalidRequest, 'Did you mean "delay"'),
        (Submit("record", key="k", args={"n": "many"}), InvalidRequest, '"n"'),
        (Submit("record", key=None), InvalidRequest, "key"),
        (Submit("record", key="inturn.calendar"), InvalidRequest, "kept for inturn"),
        ({"job": "record"}, TypeError, "returned dict"),
        ([Reply(), Reply()], TypeError, "2 replies"),
    ],
)
def test_one_mistake_in_what_a_function_returns_sends_nothing(shop, ran, returned, error, cause):
    others = returned if isinstance(returned, list) else [returned]
    shop.hook("vendor")(lambda request: [Submit("record", key="fine"), *others])
    with TestApp(shop) as test, pytest.raises(error, match=cause):
        test.call_hook("vendor")
    assert not ran


def test_the_verifier_runs_when_asked_to(shop, ran, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")
    shop.hook("vendor", job="record", key_field="k", verify=Hmac(secret_env="SECRET"))
    with TestApp(shop) as test, pytest.raises(Unverified, match="X-Signature is missing"):
        test.call_hook("vendor", {"k": "a"}, verify=True)
    assert not ran


def test_a_hook_of_fields_ignores_the_events_that_it_has_no_use_for(shop, ran, logs):
    fields = {"job": "record", "key_field": "k", "id_field": "header:X-Id", "verify": Hmac(secret_env="UNSET")}
    shop.hook("any", **fields)
    shop.hook("some", when={"type": ["paid", "refunded"], "live": True}, **fields)
    with TestApp(shop) as test:
        assert test.call_hook("any", {"type": "ping"}).status == 200
        assert [line["hook"] for line in logs if line["event"] == "hook_ignored"] == ["any"]
        for n, event in enumerate([{"type": "ping"}, {"type": "paid", "live": False}, {"type": "paid", "live": True}]):
            test.call_hook("some", event | {"k": "a", "n": n}, headers={"x-id": str(n)})
        assert ran == [("a", 2)]
        assert test.job("a", 2).state == "succeeded"
        with pytest.raises(InvalidRequest, match='no field "k"'):
            test.call_hook("some", {"type": "paid", "live": True})


class Line(BaseModel):
    sku: str
    sizes: list[int] = []


@pytest.mark.parametrize(
    ("body", "tags", "lines"),
    [
        ("<tags>a</tags><lines><sku>1</sku></lines>", ["a"], [Line(sku="1")]),
        ("<tags><tag>a</tag></tags><lines><line><sku>1</sku></line></lines>", ["a"], [Line(sku="1")]),
        ("<tags><tag>a</tag><tag>b</tag></tags><lines/>", ["a", "b"], []),
        ("<tags/><lines><sku>1</sku><sizes>4</sizes></lines>", [], [Line(sku="1", sizes=[4])]),
        ("<tags>a</tags><tags>b</tags>", ["a", "b"], None),
    ],
)
def test_an_xml_list_of_one_item_is_a_list(shop, ran, body, tags, lines):
    @shop.job
    async def order(tags: list[str], note: str, lines: list[Line] | None = None) -> None:
        ran.append((tags, note, lines))

    shop.hook("orders", job=order, key_field="k")
    with TestApp(shop) as test:
        test.call_hook("orders", f"<order><k>1</k><note>\x08</note>{body}</order>")
    assert ran == [(tags, "\x08", lines)]


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda app: app.hook("a", job="record", key_field="k")(lambda request: None), "takes no job="),
        (lambda app: app.hook("a")(lambda: None), "one argument"),
        (lambda app: app.hook("a", verify=Stripe), "takes a verifier"),
        (lambda app: app.subscribe(""), "default exchange"),
        (lambda app: app.subscribe("orders", ["a", "b"]), "routing key"),
        (lambda app: [app.subscribe("orders", key)(lambda request: None) for key in "ab"], "name="),
    ],
)
def test_a_mistake_in_a_declaration_shows_at_once(shop, declare, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        declare(shop)


def subscribe(app, *keys):
    @app.subscribe("orders", *keys)
    def on_order(request: Request):
        return Submit("record", key=request.routing_key, args={"n": request.json()["n"]})


def test_a_subscription_runs_alike_messages_each_and_a_repeated_message_id_once(shop, ran):
    subscribe(shop, "order.#", "refund")
    with TestApp(shop) as test:
        for key in ("order.a", "order.a", "other", "refund"):
            test.publish("orders", key, {"n": 1})
        test.crash()
        test.advance("300d")
        for _ in range(2):
            test.publish("orders", "order.a", {"n": 2}, message_id="m1")
        with pytest.raises(ValueError, match='Did you mean "orders"'):
            test.publish("order", "order.a", {})
    assert ran == [("order.a", 1), ("order.a", 1), ("refund", 1), ("order.a", 2)]


def test_a_subscriptions_function_sees_the_message_as_it_was_published(shop, ran):
    @shop.job
    async def pay(amount: Decimal) -> None:
        ran.append(amount)

    @shop.subscribe("orders")
    async def on_order(request: Request):
        ran.append((request.routing_key, request.body, dict(request.headers)))
        return Submit(pay.with_args(Decimal("1.10")), key="k")

    with TestApp(shop) as test:
        test.publish("orders", "a.b", b"\xff\x00", headers={"Try": 2, "$types": [True]}, message_id="m1")
    assert ran == [("a.b", b"\xff\x00", {"try": "2", "$types": "[true]", "message-id": "m1"}), Decimal("1.10")]


def test_an_unreadable_message_is_a_dead_letter_until_a_retry_can_read_it(shop, ran):
    fields = ["n"]

    @shop.subscribe("orders")
    def on_order(request: Request):
        return Submit("record", key="k", args={"n": next(filter(None, map(request.field, fields)))})

    with TestApp(shop) as test:
        for body in ({"n": 1}, {"number": 2}, {"n": 3}):
            test.publish("orders", "a", body)
        for _ in range(2):
            [letter] = test.dead_letters
            assert ("StopIteration" in letter.reason, "number" in letter.body, letter.retryable) == (True, True, True)
            assert test.retry(letter.key, letter.id).state == "failed"
        fields.append("number")
        assert test.retry(letter.key, letter.id).state == "succeeded"
        assert (ran, test.dead_letters) == ([("k", 1), ("k", 3), ("k", 2)], [])


def test_a_message_that_is_too_large_or_too_slow_holds_up_no_other(shop, ran):
    @shop.subscribe("orders", timeout="5s")
    async def on_order(request: Request):
        if request.body == b"slow":
            await asyncio.sleep(60)
        return Reply() if request.body == b"reply" else Submit("record", key="k")

    with TestApp(shop) as test:
        for body in (b"x" * 2**20, b"slow", b"reply", b"x" * 1_000_000):
            test.publish("orders", "a", body)
        test.advance("6s")
        large, slow, reply = test.dead_letters
    assert (len(large.body), "1 MB" in large.reason) == (2**20, True)
    assert ("timed out after 5s" in slow.reason, "cannot return a Reply" in reply.reason) == (True, True)
    assert ran == [("k", 0)]


def test_jobs_keep_their_order_when_a_queue_with_no_leader_rejects_the_first(shop, ran, monkeypatch):
    jobs = [(key, n) for n in range(3) for key in "abcd"]
    shop.subscribe("orders")(lambda request: [Submit("record", key=key, args={"n": n}) for key, n in jobs])
    store, used, rejected = MemoryChannel.store, set(), []

    def reject_a_channels_first(channel, message):
        is_first = (channel, message.key) not in used
        used.add((channel, message.key))
        if is_first and message.body.startswith(b'{"job":"record"'):
            rejected.append(message)
            return PublishResult.REJECTED
        return store(channel, message)

    monkeypatch.setattr(MemoryChannel, "store", reject_a_channels_first)
    with TestApp(shop) as test:
        test.publish("orders", "a", "")
        test.advance("2s")
    assert rejected
    assert sorted(ran, key=lambda pair: pair[0]) == sorted(jobs)


def test_an_app_in_toml_has_verifiers_too(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")
    text = """
        name = "shop"
        [hooks.bank]
        verify = { provider = "HMAC", secret_env = "SECRET", header = "X-Mac" }
        when = { kind = ["paid"] }
    """
    (file := tmp_path / "shop.toml").write_text(text)
    with TestApp(load(file)) as test:
        assert test.call_hook("bank", {"kind": "ping"}).status == 200
        with pytest.raises(Unverified, match="X-Mac"):
            test.call_hook("bank", {"kind": "paid", "serial": 1}, verify=True)
    file.write_text(text.replace("HMAC", "Stripe"))
    with pytest.raises(InturnError, match=r'hooks\.bank: The Stripe verifier takes no "header"'):
        load(file)


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ({"user": "ann", "login": [{"pinCode": "hunter2"}]}, "ann"),
        ({"user": "ann", "data": '{"PIN-CODE": "hunter2"}'}, "ann"),
        ({"user": "ann", "password": "hunter2"}, "ann"),
        ({"user": "ann", "pin_code": "hunter2", "padding": "x" * 2**20}, "ann"),
        (b"<login><pin_code>hunter2</pin_code></login>", "order.made"),
        (b'<a:PinCode kind="x">hunter2', "order.made"),
        (b'Content-Disposition: form-data; name="pin_code"\r\n\r\nhunter2', "order.made"),
        (b"user=ann&pin_code=hunter2", "order.made"),
        (b'{"pin_code": "hunter2", "cut', "order.made"),
        (b"<user>ann forgot her password</user>", "ann forgot her password"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_subscriptions_dead_letter_masks_the_fields_that_are_named_like_secrets(shop, body, shown):
    bodies = []

    @shop.job
    async def unlock(pin_code: SecretStr) -> None: ...

    @shop.subscribe("orders")
    def on_order(request: Request):
        bodies.append(request.body)
        raise ValueError(f"Bad: {request.text if isinstance(body, dict) and 'data' not in body else ''}")

    with TestApp(shop) as test:
        test.publish("orders", "order.made", body, headers={"Authorization": "Bearer hunter2"})
        [letter] = letters = test.dead_letters
        if letter.retryable:
            test.retry(letter.key, letter.id)
            letters = [letter, *test.dead_letters]
            assert bodies[1] == bodies[0]
    for each in letters:
        assert "hunter2" not in each.model_dump_json()
        assert shown in each.body
