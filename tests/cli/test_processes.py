"""`inturn worker` and `inturn api` as real processes."""

import json
import os
import pty
import re
import select
import socket

import httpx
import pytest

from inturn.dev.broker.process import Port
from tests.support.commands import PATIENCE, Process, run

LOGGING_APP = """
    import logging
    from inturn import App, Context

    app = App({name!r}, partitions=2)

    @app.job
    async def greet(ctx: Context):
        ctx.log.info("from_the_job")
        logging.getLogger("library").warning("from_a_library")
"""


@pytest.fixture
def source(module, monkeypatch, broker, app):
    monkeypatch.setenv("INTURN_URL", broker.url)
    return module(LOGGING_APP.format(name=app.name)) + ":app"


def test_a_worker_serves_the_api_its_probes_and_json_logs_that_name_the_job(source, tmp_path, monkeypatch):
    token = "t" * 32
    monkeypatch.setenv("INTURN_TOKEN", token)
    probes, front = Port(), Port()
    with (
        Process(tmp_path / "worker.log", "worker", source, "--port", probes.number, cwd=tmp_path) as worker,
        Process(tmp_path / "api.log", "api", source, "--port", front.number, cwd=tmp_path) as api,
        httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE, trust_env=False) as http,
    ):
        worker.wait_for("worker_started")
        api.wait_for("http_listening")
        job = {"job": "greet", "key": "sw-17", "id": "one"}
        assert http.post(f"http://127.0.0.1:{front.number}/v1/jobs?wait=60s", json=job).json()["state"] == "succeeded"
        assert http.get(f"http://127.0.0.1:{probes.number}/readyz").status_code == 200
        assert (worker.ctrl_c(), api.ctrl_c()) == (0, 0)
    probes.release()
    front.release()

    lines = {line["event"]: line for line in map(json.loads, (worker.output + api.output).splitlines())}
    for event in ("from_the_job", "from_a_library"):
        assert job.items() <= lines[event].items()
    assert "worker_stopped" in lines


def test_logs_are_readable_on_a_terminal(source, tmp_path):
    assert run("submit", "greet", "sw-17", "--id", "one", "--app", source).code == 0
    screen, terminal = pty.openpty()
    shown = ""
    with Process(tmp_path / "out", "worker", source, cwd=tmp_path, stderr=terminal):
        os.close(terminal)
        while "from_a_library" not in shown:
            assert select.select([screen], [], [], PATIENCE)[0], shown
            shown += os.read(screen, 65536).decode()
    os.close(screen)
    text = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert re.search(r"\d\d:\d\d:\d\d \[info +\] from_the_job +id=one job=greet key=sw-17", text)


def test_a_worker_waits_for_its_broker_and_starts_none(module, tmp_path, closed_port):
    source, url = module(LOGGING_APP.format(name="alone")), f"amqp://me:s3cret@127.0.0.1:{closed_port}/"
    with Process(tmp_path / "log", "worker", source, "--url", url, cwd=tmp_path) as worker:
        worker.wait_for("broker_unreachable")
        # Its runner and its guard.
        assert len(worker.descendants()) == 2
        assert worker.ctrl_c() == 0
    assert "s3cret" not in worker.output


def test_a_taken_port_is_reported_before_anything_starts(module, tmp_path):
    source = module(LOGGING_APP.format(name="alone"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with Process(tmp_path / "log", "dev", source, "--port", port, cwd=tmp_path) as dev:
            assert dev.wait() == 1
    assert dev.output.startswith(f"Error: Cannot listen on 127.0.0.1:{port}")
