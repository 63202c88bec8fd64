import json
import re
import subprocess
import sys
from dataclasses import dataclass

import httpx
import pytest
from pydantic import AliasChoices, BaseModel, Field, Secret, SecretBytes, SecretStr

from inturn import App, InvalidRequest, Retry
from inturn.app.codecs import Arguments
from inturn.testing import TestApp
from inturn.wire.masking import hide_arguments, hide_in_body, hide_urls
from inturn.wire.recurring import packed_arguments
from inturn.wire.values.packing import MASK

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
        ("Is it? a=b, for ann@example.com", "Is it? a=b, for ann@example.com"),
    ],
)
def test_a_url_loses_its_credentials_and_query_values(text, shown):
    assert hide_urls(text) == hide_urls(hide_urls(text)) == shown.replace("*", MASK)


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
