import os
import subprocess
import sys

USERS_TESTS = """
import asyncio, sys
import pytest

def test_the_plugin_has_not_imported_inturn():
    assert "inturn" not in sys.modules

def test_a_job_runs(inturn_url):
    from inturn import App, Client
    from inturn.worker import Worker

    app = App("fleet", partitions=1)

    @app.job
    async def ping():
        return "pong"

    async def main():
        worker = Worker(app)
        running = asyncio.create_task(worker.run())
        await worker.ready.wait()
        async with Client("fleet") as client:
            assert await (await client.submit("ping", key="k")).result() == "pong"
        worker.stop()
        await running

    asyncio.run(main())

def test_the_next_test_starts_empty(inturn_url):
    from inturn import AppNotFound, SyncClient

    with SyncClient("fleet") as client, pytest.raises(AppNotFound):
        client.submit("ping", key="k")
"""

# Booting a broker is tested elsewhere, so the user's session is lent the one that these tests share.
CONFTEST = """
import os, types
import pytest

@pytest.fixture(scope="session")
def inturn_broker():
    return types.SimpleNamespace(url=os.environ["BROKER"], management_url=os.environ["MANAGEMENT"])
"""


def test_an_installed_inturn_gives_each_test_an_empty_broker(tmp_path, broker):
    (tmp_path / "test_users.py").write_text(USERS_TESTS)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    environment = os.environ | {"BROKER": broker.url, "MANAGEMENT": broker.management_url}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "3 passed" in run.stdout, run.stdout + run.stderr
