"""`inturn dev`, running the firmware example."""

import json
import re
import time

import httpx
import pytest

from inturn.cli.common.target import Target
from inturn.dev.broker.process import Port
from inturn.dev.running import RunningDev, announce, dev_home, running_devs
from tests.support.commands import PATIENCE, ROOT, Process, isolate, run, survivors


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.mark.timeout(400)
def test_dev_runs_the_example_is_found_by_other_commands_and_keeps_its_data(tmp_path):
    port = Port()
    words = ("dev", "examples.firmware:app", "--port", port.number)
    with Process(tmp_path / "first.log", *words) as dev:
        dev.wait_for("inturn status")
        token = re.search(r"Token +(\S+)", dev.output)[1]
        assert re.search(r"export INTURN_URL=amqp://\S+:\d+ ", dev.output), "Java reads a last slash as a vhost"
        upgraded = run("submit", "upgrade", "--file", ROOT / "examples/devices.csv", "--wait")
        assert (upgraded.code, upgraded.out) == (0, "Submitted 4 jobs.\n4 succeeded.\n")
        rejected = run("submit", "upgrade", "sw-17", "version=3-bad", "--wait")
        assert rejected.code == 1
        assert "rejected the signature" in rejected.err
        assert run("submit", "upgrade", "sw-17", "version=3", "--id", "held").code == 0
        started = dev.descendants()
        assert dev.ctrl_c() == 0
    assert started
    assert survivors(started) == []
    assert running_devs() == []

    lines = [json.loads(line) for line in dev.output.splitlines() if '"command_sent"' in line]
    assert [line["command"] for line in lines if line["key"] == "sw-17"] == [
        command
        for version in ("2.10", "2.11", "3-bad")
        for command in ("move traffic away", f"install {version}", "take traffic again")
    ]

    with Process(tmp_path / "second.log", *words) as dev:
        dev.wait_for("inturn status")
        with httpx.Client(base_url=f"http://127.0.0.1:{port.number}", timeout=PATIENCE, trust_env=False) as http:
            assert "<html" in http.get("/").text
            assert http.get("/v1/keys/sw-17").status_code == 401
            key = http.get("/v1/keys/sw-17", headers={"Authorization": f"Bearer {token}"}).json()
        assert key["state"] == "paused"
        assert run("status", "sw-17", "held", "--json").json()["state"] == "queued"
        deadline = time.monotonic() + PATIENCE
        while "rejected the signature" not in run("history", "sw-17", "--state", "failed").out:
            assert time.monotonic() < deadline, "the first run's failure never reached the archive"
            time.sleep(0.2)
        assert dev.ctrl_c() == 0
    port.release()


RELOADED_APP = """
from inturn import App

app = App("reloaded", partitions=1)

@app.job
async def {name}() -> str:
    return "{answer}"
"""


@pytest.mark.timeout(400)
def test_reload_picks_up_saved_code_and_outlives_a_syntax_error(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (source := folder / "reloaded.py").write_text(RELOADED_APP.format(name="first", answer="old"))
    with Process(tmp_path / "log", "dev", "reloaded.py", "--reload", "--temporary", cwd=folder) as dev:
        dev.wait_for("inturn status")

        source.write_text("def broken(:")
        dev.wait_for("Not reloaded")
        assert "SyntaxError" in dev.output
        assert "old" in run("submit", "first", "key", "--wait").out

        source.write_text(RELOADED_APP.format(name="second", answer="new"))
        dev.wait_for("Reloaded.")
        assert "new" in run("submit", "second", "key", "--wait").out
        started = dev.descendants()
        assert dev.ctrl_c() == 0
    assert survivors(started) == []


def test_only_a_live_dev_is_found_and_never_in_place_of_a_given_url():
    ours = Port()
    url = f"amqp://127.0.0.1:{ours.number}/"
    notes = [RunningDev(app=name, url=url, management_url="") for name in ("a", "b", "killed")]
    with announce(notes[0]), announce(notes[1]):
        (dev_home() / "killed.1.running").write_text(notes[2].model_dump_json())
        assert running_devs() == notes[:2]
        assert "is running for: a, b" in run("status").err
        assert 'Using `inturn dev` of app "b"' in run("status", "--app", "b").err
        assert "inturn dev" not in run("status", "--app", "b", "--url", f"{url}other").err
        assert Target(app="other").resolve().dev is None
    with announce(notes[0]):
        assert Target(url=url).resolve().name == Target(url=url.removesuffix("/")).resolve().name == "a"
    ours.release()
