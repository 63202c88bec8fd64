"""A real PostgreSQL of the test run's own, on a loopback port."""

import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from inturn.dev.broker.process import Port


def programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's initdb is not installed.")
    return Path(found).resolve().parent


class Postgres:
    def __init__(self, home):
        self._programs, self._options = programs(), {"cwd": home, "check": True, "stdout": subprocess.DEVNULL}
        # The port stays reserved, or another socket could take it while the server is not running.
        password, self.port = secrets.token_hex(16), Port()
        (home / "password").write_text(password)
        if os.geteuid() == 0:
            # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
        self._run(
            "initdb",
            *[
                "-D",
                "data",
                "-U",
                "test",
                "--pwfile",
                "password",
                "-A",
                "password",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ],
        )
        self._flags = f"-h 127.0.0.1 -p {self.port.number} -c unix_socket_directories= -c fsync=off"
        self.url = f"postgresql://test:{password}@127.0.0.1:{self.port.number}"

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", self._flags)

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "fast")

    def new_database(self):
        name = f"t{secrets.token_hex(5)}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    def _run(self, program, *arguments):
        subprocess.run([self._programs / program, *arguments], **self._options)


@pytest.fixture(scope="session")
def postgres():
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory() as home:
        server = Postgres(Path(home))
        server.start()
        yield server
        server.stop()
        server.port.release()
