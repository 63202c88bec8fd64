"""What clients in other languages send. The manual's samples run if their client is on NODE_PATH or CLASSPATH."""

import asyncio
import json
import os
import re
import time
from pathlib import Path

import pytest

from inturn import Context
from tests.support.amqp import PlainService
from tests.support.signals import PATIENCE

pytestmark = [pytest.mark.partitions(1), pytest.mark.usefixtures("logs")]

MANUAL = Path(__file__).parents[2] / "docs" / "amqp.md"


@pytest.fixture
async def serving(app, workers, trail):
    @app.job
    async def upgrade(ctx: Context, version: str) -> str:
        trail.add(ctx.id)
        return f"now on {version}"

    await workers.start(app)


UPGRADE = {"job": "upgrade", "args": {"version": "2"}}


@pytest.mark.parametrize(
    ("raw", "job_id"),
    [(b"\xff\x00\xfe", "ff00fe"), (b"a\x00", "6100"), ("\ufdd0ff".encode(), "\ufdd0ff"), (b"\xff" * 255, None)],
    ids=["not UTF-8", "NUL", "like our own escape", "long"],
)
async def test_binary_ids_name_the_job_and_come_back_as_they_were_sent(app, serving, broker, trail, raw, job_id):
    def ask_twice():
        with PlainService(broker.url) as plain:
            for _ in range(2):
                plain.publish(
                    app.names.jobs, "k", UPGRADE, message_id=raw, correlation_id=raw, reply_to=plain.reply_queue
                )
                _, properties, body = next(plain._replies)
                assert (echo.encode() if isinstance(echo := properties.correlation_id, str) else echo) == raw
                assert json.loads(body)["result"] == "now on 2"

    await asyncio.to_thread(ask_twice)
    assert len(trail) == 1
    assert job_id in (None, trail[0])


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
async def test_a_delay_counts_from_a_timestamp_in_any_unit(app, serving, broker, per_second):
    def ask():
        with PlainService(broker.url) as plain:
            an_hour_ago = int(time.time() - 3600) * per_second
            return plain.ask(app.names.jobs, "k", UPGRADE | {"delay": "30m"}, timestamp=an_hour_ago)

    assert (await asyncio.to_thread(ask))["state"] == "succeeded"


async def test_an_amqp_1_string_is_a_job_and_a_callback(app, serving, broker, client):
    def send(exchange, key, text, **properties):
        with PlainService(broker.url) as plain:
            encoded = b"\0\x53\x77\xa1" + bytes([len(text)]) + text.encode()
            plain.publish(exchange, key, encoded, type="amqp-1.0", **properties)

    await asyncio.to_thread(send, app.names.jobs, "k", json.dumps(UPGRADE | {"id": "1"}))
    assert await client.job("k", "1").result() == "now on 2"
    await asyncio.to_thread(send, app.names.control, "vendor/7", "hello", headers={"x-inturn-kind": "callback"})
    async with client.expect("vendor", serial="7") as ticket:
        assert (await ticket).text == "hello"


@pytest.mark.parametrize(
    ("client_name", "file", "search_path"),
    [
        ("amqplib", "submit.cjs", "NODE_PATH"),
        ("rhea", "submit.cjs", "NODE_PATH"),
        ("com.rabbitmq", "Submit.java", "CLASSPATH"),
    ],
)
async def test_the_manuals_samples_run_their_job(app, serving, broker, trail, tmp_path, client_name, file, search_path):
    if not os.environ.get(search_path):
        pytest.skip(f"Install {client_name}, and set {search_path}.")
    samples = re.findall(r"^```(?:js|java)\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    (sample,) = [each for each in samples if client_name in each]
    (tmp_path / file).write_text(sample.replace("fleet.jobs", app.names.jobs))

    # The URL as `inturn dev` prints it.
    environment = os.environ | {"INTURN_URL": broker.url.removesuffix("/")}
    command = ["java" if file.endswith(".java") else "node", tmp_path / file]
    process = await asyncio.create_subprocess_exec(*command, env=environment, stdout=asyncio.subprocess.PIPE)
    try:
        output, _ = await asyncio.wait_for(process.communicate(), PATIENCE)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0
    await trail.reaches(1)
    assert trail[0] in sample
    assert client_name == "rhea" or json.loads(output)["result"] == "now on 2"
