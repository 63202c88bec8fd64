import asyncio
import secrets

import pytest

from inturn.declarative import load
from inturn.http import create_api
from inturn.http.server import serve
from tests.support.processes import ROOT, Processes
from tests.support.signals import PATIENCE


@pytest.mark.partitions(1)
async def test_the_fleet_example_upgrades_a_device_in_order(app, broker, client, tmp_path, monkeypatch):
    path = tmp_path / "fleet.toml"
    # The nightly upgrade must not fire during the test.
    example = (ROOT / "examples/fleet.toml").read_text().replace('"30 2 * * *"', '"30 2 29 2 *"')
    path.write_text(example.replace('name = "fleet"', f'name = "{app.name}"\npartitions = 1'))
    signing_key, stop, port = secrets.token_hex(32), asyncio.Event(), asyncio.Future()
    monkeypatch.setenv("INTURN_SIGNING_KEY", signing_key)
    api = create_api(load(path), broker.url, token=secrets.token_hex(16))
    serving = asyncio.create_task(serve(api, "127.0.0.1", 0, stop, on_listening=port.set_result))
    try:
        with Processes() as processes:
            service = processes.python("examples/fleet_service.py", 0, env={"DEVICES_TOKEN": "open-sesame"})
            await asyncio.to_thread(service.wait_until, lambda: service.lines)
            environment = {
                "DEVICES_URL": service.lines[0]["text"],
                "DEVICES_TOKEN": "open-sesame",
                "INTURN_PUBLIC_URL": f"http://127.0.0.1:{await port}",
                "INTURN_SIGNING_KEY": signing_key,
            }
            await asyncio.to_thread(processes.worker, path, broker.url, env=environment)

            jobs = [await client.submit("upgrade", key="rack/7", args={"version": version}) for version in "23"]

            assert [await job.result(PATIENCE) for job in jobs] == [{"slot": "b", "running": v} for v in "23"]
    finally:
        stop.set()
        await serving
    one_upgrade = ["drain 200", "firmware 503", "firmware 200", "reports 202", "restore 200"]
    assert [line["text"] for line in service.lines[1:]] == [f"rack/7 {call}" for call in one_upgrade * 2]
