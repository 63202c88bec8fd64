"""A short command spends most of its time importing, so what each program imports is pinned."""

import subprocess
import sys

import pytest

import inturn

SERVERS = {"fastapi", "uvicorn", "jinja2"}
NOT_OF_A_CLIENT = {
    *SERVERS,
    "httpx",
    "structlog",
    "inturn.app.app",
    "inturn.machine",
    "inturn.runner",
    "inturn.wire.internal",
}


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import inturn", {"pydantic", "aio_pika", "structlog", "asyncio"}),
        ("from inturn import App", {*SERVERS, "aio_pika", "httpx", "inturn.client"}),
        ("from inturn import Client, SyncClient", {*NOT_OF_A_CLIENT, "gevent", "cyclopts"}),
        ("import inturn.cli.jobs.status", NOT_OF_A_CLIENT),
        ("import inturn.runner_process", {*SERVERS, "aio_pika", "rich", "inturn.machine.machine"}),
        ("import inturn.cli.processes.worker", {*SERVERS, "httpx"}),
    ],
)
def test_a_program_imports_no_more_than_it_needs(program, unwanted):
    script = f"{program}; import sys; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert unwanted & set(imported.split()) == set()


def test_every_public_name_can_be_imported():
    assert "App" in inturn.__all__
    assert all(getattr(inturn, name) for name in inturn.__all__)


def test_what_an_apps_code_logs_stays_out_of_a_commands_output(tmp_path):
    code = "import structlog, inturn\nstructlog.get_logger().warning('loading')\napp = inturn.App('a')\n"
    (tmp_path / "logs.py").write_text(code + "@app.job\ndef j(): ...")
    command = [sys.executable, "-m", "inturn", "submit", "j", "k", "--dry-run", "--app", "logs:app"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "loading" in ran.stderr and "loading" not in ran.stdout
