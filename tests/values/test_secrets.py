import asyncio
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import httpx
import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, Secret, SecretBytes, SecretStr

from inturn import App, Context, Fail, Firing, InvalidRequest, Page, Retry
from inturn.app.codecs import Arguments
from inturn.testing import TestApp
from inturn.wire.envelope import Message
from inturn.wire.masking import hide_arguments, hide_in_body, hide_in_text, hide_urls
from inturn.wire.recurring import packed_arguments
from inturn.wire.values.packing import MASK, pack_arguments
from tests.support.signals import eventually

SETTING = SecretStr("hush-of-a-setting")


class Login(BaseModel):
    user: str
    password: SecretStr = Field(validation_alias=AliasChoices("password", "pw"))


class Tree(BaseModel):
    pin: Secret[int]
    children: list["Tree"] = []


@dataclass
class Key:
    name: str
    data: SecretBytes


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("for url 'https://h/p?access_token=a1&x=b%20c'.", "for url 'https://h/p?access_token=*&x=*'."),
        ("amqp://me:p@ss@broker/v and ftp://h/a@b", "amqp://*@broker/v and ftp://h/a@b"),
        ("exceeded with url: /send?key=a=b&flag (Caused by", "exceeded with url: /send?key=*&flag (Caused by"),
        ('{"a":"http://h/?k=v\\nnext","b":"x=y"}', '{"a":"http://h/?k=*\\nnext","b":"x=y"}'),
        ("https://h/cb#access_token=a1", "https://h/cb#access_token=*"),
        ("https://h/cb#state=1&id_token=a1", "https://h/cb#state=*&id_token=*"),
        ("https://h/?q=two words&t=a1", "https://h/?q=* words&t=*"),
        ('https://h/?f={"a":1}&t=a1', 'https://h/?f=*"a":1}&t=*'),
        ("https://h/?a/b,c=1&t=a1", "https://h/?a/b,c=*&t=*"),
        (r'{"as Go writes it": "https://h/?a=1\u0026t=a1"}', r'{"as Go writes it": "https://h/?a=*\u0026t=*"}'),
        (r'{"as PHP does": "https:\/\/me:pw@h\/"}', r'{"as PHP does": "https:\/\/*@h\/"}'),
        ("postgres://me:p/w#1?@db/x", "postgres://*@db/x"),
        ("https://h:8000/@ann and https://[::1]:80/@bob", "https://h:8000/@ann and https://[::1]:80/@bob"),
        ("for 'https://h/hook?a1b2-c3'.", "for 'https://h/hook?*'."),
        ("https://h/p;JSESSIONID=A1B2?x=1", "https://h/p;JSESSIONID=*?x=*"),
        ("R&D=1, https://h/?a=1\nQ&A=2", "R&D=1, https://h/?a=*\nQ&A=2"),
        ("Is it? a=b, for ann@example.com", "Is it? a=b, for ann@example.com"),
    ],
)
def test_a_url_loses_its_credentials_and_query_values(text, shown):
    assert hide_urls(text) == hide_urls(hide_urls(text)) == shown.replace("*", MASK)


def test_open_ended_arguments_can_be_secret():
    def job(**keys: SecretStr): ...

    assert hide_arguments({"any": "hush"}, Arguments(job, "job").secrets) == {"any": MASK}


def test_annotations_find_the_secrets_in_plain_json():
    def job(token: SecretStr | None, logins: dict[str, list[Login]], key: Key, tree: Tree, url: str): ...

    secrets = Arguments(job, "job").secrets
    args = {
        "token": "hush",
        "logins": {"site": [{"user": "ann", "pw": "hush"}, "hush in the wrong place"]},
        "key": {"name": "main", "data": "hush"},
        "tree": {"pin": "hush", "children": [{"pin": "hush", "children": [{"pin": "hush"}]}]},
        "url": "https://h/?t=hush",
    }
    body = json.dumps({"job": "job", "args": args}).replace("=", "\\u003d").encode()
    for shown in (json.dumps(hide_arguments(args, secrets)), hide_in_body(body, secrets).decode()):
        assert ("hush" in shown, "ann" in shown, "main" in shown, "https://h/" in shown) == (False, True, True, True)
    assert hide_in_body(body[:-1], secrets) == MASK.encode()
    assert hide_in_body(b'{ "a": "x=y" }') == b'{ "a": "x=y" }'


def test_no_error_echoes_a_secret_and_a_retry_gets_the_real_one(capsys):
    app, got = App("fleet", partitions=1), []

    @app.step
    async def log_in() -> SecretStr:
        return SecretStr("hush-of-a-step")

    @app.step(retry=Retry(attempts=2))
    def call(text: str) -> None:
        got.append(text)
        url = httpx.URL("https://vendor.example/send", params={"access_token": got[0][:4]})
        try:
            httpx.Response(500, request=httpx.Request("GET", url)).raise_for_status()
        except httpx.HTTPError as error:
            raise ValueError(f"refused {text!r} and {SETTING.get_secret_value()}: {error}") from error

    @app.job
    async def send(token: SecretStr) -> None:
        token, session = token.get_secret_value(), await log_in()
        await call(f"{token} {session.get_secret_value()}")

    @app.job(retry=Retry(attempts=1))
    async def bare(token: SecretStr) -> None:
        token = token.get_secret_value()
        raise ValueError(token)

    with TestApp(app, check_replay=False) as test:
        jobs = [test.submit(name, key=name, id="1", args={"token": "hush\\of-a-job"}) for name in ("send", "bare")]
        shown = [job.status().model_dump_json() for job in jobs]
        test.advance("1h")
        shown += [letter.model_dump_json() for letter in test.dead_letters]
        assert len(shown) == 4
        test.retry("send", "1")
    assert set(got) == {"hush\\of-a-job hush-of-a-step"}
    assert len(got) > 2
    assert "vendor.example/send?access_token=" in shown[0]
    assert re.findall(r".{0,60}hush.{0,30}", "".join([*shown, *capsys.readouterr()])) == []


def test_a_log_line_shows_no_url_secret_and_no_secret_that_its_exception_quotes():
    program = """
import logging, structlog
from pydantic import SecretStr
from inturn.worker.logs import configure_logging
configure_logging()
token = SecretStr("HUSH-1".lower())
structlog.get_logger().info("calling", url="https://me:hush@h/?t=hush")
try:
    raise ValueError(token.get_secret_value())
except ValueError:
    logging.getLogger("theirs").exception("failed at %s", "https://h/?t=hush")
    structlog.get_logger().exception("failed")
"""
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
    assert [MASK in json.dumps(json.loads(line)) for line in lines.splitlines()] == [True] * 3
    assert "hush" not in lines


def test_arguments_that_were_read_masked_cannot_be_saved_back():
    for shown in (MASK, hide_urls("https://h/?t=1"), hide_urls("https://me:pw@h/")):
        with pytest.raises(InvalidRequest, match="masked"):
            packed_arguments({"a": [shown]})


def test_a_schedule_refuses_a_secret_that_is_sent_as_plain_json():
    app = App("fleet", partitions=1)

    @app.job
    async def report(url: str, token: SecretStr | None = None) -> None: ...

    with TestApp(app) as test:
        with pytest.raises(InvalidRequest, match="is a secret"):
            test.put_schedule("s", cron="@daily", job="report", args={"url": "u", "token": "hush"})
        shown = test.put_schedule("s", cron="@daily", job="report", args={"url": "https://h/?t=hush"})
    assert shown.args == {"url": f"https://h/?t={MASK}"}


@pytest.mark.parametrize("token", ["hush-hush", SecretStr("hush-hush")])
def test_a_validator_that_quotes_a_secret_does_not_show_it(token):
    def refuse(secret):
        raise ValueError(f"{secret.get_secret_value()} is no key of ours")

    def job(tokens: list[Annotated[SecretStr, AfterValidator(refuse)]]): ...

    with pytest.raises(InvalidRequest, match=re.escape(f"{MASK} is no key of ours")):
        Arguments(job, "job").check(pack_arguments({"tokens": [token]}))


@pytest.mark.parametrize("path", ["token", "login.password"])
def test_nothing_that_status_shows_may_go_by_a_secret(path):
    async def call(token: SecretStr, login: Login) -> None: ...

    def check(**options):
        app = App("fleet")
        limits = [app.limit("each", concurrency=1, by=options.pop("by", "login.user"))]
        app.job(limits=limits, **options)(call)
        app.check()

    check(on="at-{login.user}")
    for options in ({"by": path}, {"on": f"at-{{{path}}}"}, {"tenant_by": "token"}):
        with pytest.raises(ValueError, match="is a secret"):
            check(**options)


def test_a_limit_by_url_counts_each_apart_and_shows_no_query():
    app = App("fleet", partitions=1)

    @app.job(limits=[app.limit("each", concurrency=1, by="url")])
    async def call(ctx: Context, url: str) -> None:
        await ctx.sleep("1h")

    with TestApp(app) as test:
        jobs = [test.submit(call, key=n, args={"url": f"https://h/?t=hush{n // 2}"}) for n in range(3)]
        assert [job.state for job in jobs] == ["waiting", "queued", "waiting"]
        assert "hush" not in f"{test.limits()} {test.status('1')}"


@pytest.mark.partitions(1)
async def test_progress_does_not_show_a_secret_argument(app, workers, client):
    seen = asyncio.Event()

    @app.job
    async def log_in(ctx: Context, password: SecretStr) -> None:
        ctx.progress(f"trying {password.get_secret_value()}")
        await seen.wait()

    await workers.start(app)
    job = await client.submit("log_in", key="k", args={"password": "hush-hush"})

    async def progress():
        return (await job.status()).progress

    await eventually(progress)
    shown = await progress()
    seen.set()
    assert shown == f"trying {MASK}"


@pytest.mark.parametrize("password", ["hush-hush", b"hush-hush", ["hush-hush"]], ids=["plain", "typed", "misfit"])
def test_a_campaigns_plain_rows_are_masked_by_its_handlers_annotation(password):
    app, got = App("fleet", partitions=1), []

    async def rows(cursor: int | None, size: int, firing: Firing):
        return Page([{"user": "ann", "password": password}], next=None)

    @app.campaign(source=rows, retry=Retry(attempts=1))
    async def reset(login: Login) -> None:
        got.append(login.password.get_secret_value())
        raise Fail("refused")

    with TestApp(app) as test:
        run = test.run_campaign("reset")
        for _ in ("as it first failed", "after a retry"):
            (letter,) = test.dead_letters
            shown = letter.body + test.failures("reset").to_csv()
            assert ("hush" in shown, "aHVzaC" in shown, "ann" in letter.body) == (False, False, True)
            test.retry(letter.key, letter.id)
            test.advance("1s")
        assert got == ([] if type(password) is list else ["hush-hush"] * 3)

        items = json.dumps([[1, 0, 0, '{"user": "bob", "password": "hush-hush"}']])
        batch = {"job": "inturn.batch.reset", "id": "1", "args": {"terms": {"run": run.id}, "items": items}}
        test._harness.broker.publish(Message(app.names.control, "batch", json.dumps(batch).encode()))
        test.advance("1s")
        assert "hush" not in str(test.dead_letters)
        assert MASK in [failure.item for failure in test.failures("reset").failures]


def test_a_secret_is_masked_where_json_escaped_it_to_ascii():
    secret = 'hush"é\\b'
    assert hide_in_text(f"refused {json.dumps(secret)}", [secret]) == f'refused "{MASK}"'
