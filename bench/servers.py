"""The servers that contenders run on. All listen on loopback, and each run gets an empty one."""

import functools
import os
import pwd
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import httpx
from yarl import URL

from bench.install import RESTATE_VERSION, conda_package, restate_server
from bench.processes import output_of, running
from inturn.dev.broker import EmbeddedBroker

BOOT_SECONDS = 60

# Its log is synced to disk, as by default. What is turned off here only costs it time.
RESTATE_CONFIG = """
base-dir = "data"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {node}
disable-telemetry = true
disable-prometheus = true
log-filter = "warn"
default-num-partitions = {partitions}
default-journal-retention = "0s"
rocksdb-perf-level = "disable"

[worker.storage]
rocksdb-disable-statistics = true

[worker.invoker]
concurrent-invocations-limit = 500

[log-server]
rocksdb-disable-statistics = true
rocksdb-disable-wal-fsync = false

[admin]
bind-port = {admin}
disable-web-ui = true

[ingress]
bind-port = {ingress}
"""


class Server(NamedTuple):
    url: str
    pid: int
    version: str
    folder: Path = Path()  # these two are RabbitMQ's only
    api: httpx.Client | None = None
    settings: Mapping[str, str] = MappingProxyType({})  # variables for those who use it

    def queue_names(self) -> set[str]:
        assert self.api
        queues = self.api.get(f"/api/queues/{URL(self.url).name}", params={"disable_stats": "true"})
        return {queue["name"] for queue in queues.raise_for_status().json()}


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port() -> int:
    return free_ports(1)[0]


def answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, timeout=BOOT_SECONDS).returncode == 0


class Servers(ExitStack):
    """Installs and starts each server when it is first needed, and ends them all on exit."""

    def empty(self, kind: str) -> AbstractContextManager[Server]:
        return {
            "rabbitmq": self._vhost,
            "postgresql": self._database,
            "temporal": self._dev_server,
            "restate": self._restate,
        }[kind]()

    @functools.cached_property
    def _folder(self) -> Path:
        # Programs go here rather than under the home folder, which PostgreSQL's user may not enter.
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="inturn-bench-")))
        folder.chmod(0o755)
        return folder

    @functools.cached_property
    def _rabbitmq(self) -> tuple[Server, httpx.Client]:
        broker = self.enter_context(EmbeddedBroker())
        url = URL(broker.management_url)
        login = (url.user or "", url.password or "")
        # No reuse: the broker closes an idle connection just when httpx would still pick it.
        fresh = httpx.Limits(max_keepalive_connections=0)
        api = self.enter_context(httpx.Client(base_url=str(url.origin()), auth=login, trust_env=False, limits=fresh))
        api.timeout = 120
        version = api.get("/api/overview").raise_for_status().json()["rabbitmq_version"]
        return Server(broker.url, broker.pid, f"RabbitMQ {version}", broker.data_dir, api), api

    @contextmanager
    def _vhost(self) -> Iterator[Server]:
        (server, api), name = self._rabbitmq, f"bench-{secrets.token_hex(4)}"
        api.put(f"/api/vhosts/{name}").raise_for_status()  # its creator gets full permissions
        try:
            yield server._replace(url=str(URL(server.url).with_path(name)))
        finally:
            # One with tens of thousands of unacked messages takes minutes, and goes on without being waited for.
            with suppress(httpx.TimeoutException):
                api.delete(f"/api/vhosts/{name}", timeout=15).raise_for_status()

    @functools.cached_property
    def _postgresql(self) -> Server:
        home, programs = self._folder / "postgresql-data", self._folder / "postgresql/bin"
        version = conda_package("postgresql", "18.*", programs.parent)
        password, port = secrets.token_hex(16), free_port()
        home.mkdir(mode=0o700)
        (home / "password").write_text(password)
        options: dict[str, Any] = {"cwd": home}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (home, home / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb = "-D data -U bench --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        output_of([programs / "initdb", *initdb.split()], "initdb", **options)
        flags = f"-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c shared_buffers=512MB -c jit=off"
        command = [programs / "postgres", *flags.split()]
        server = self.enter_context(running(command, self._folder / "database.log", signal.SIGQUIT, **options))
        url = f"postgresql://bench:{password}@127.0.0.1:{port}"
        if not server.wait_until(lambda: succeeds(programs / "pg_isready", "-d", url), BOOT_SECONDS):
            raise server.failure("did not start")
        return Server(url, server.pid, f"PostgreSQL {version}")

    @contextmanager
    def _database(self) -> Iterator[Server]:
        server = self._postgresql
        psql = [self._folder / "postgresql/bin/psql", "-X", f"{server.url}/postgres", "-c"]
        output_of([*psql, "CREATE DATABASE bench"], "Creating the database")
        try:
            yield server._replace(url=f"{server.url}/bench")
        finally:
            output_of([*psql, "DROP DATABASE bench WITH (FORCE)"], "Dropping the database")

    @functools.cached_property
    def _temporal_version(self) -> str:
        return conda_package("temporalio-cli", "1.*", self._folder / "temporal")

    @contextmanager
    def _dev_server(self) -> Iterator[Server]:
        version, temporal, port = self._temporal_version, self._folder / "temporal/bin/temporal", free_port()
        address = f"127.0.0.1:{port}"
        flags = f"server start-dev --headless --ip 127.0.0.1 --port {port} --log-level error"
        with running([temporal, *flags.split()], self._folder / "dev server.log") as server:
            health = (temporal, "operator", "cluster", "health", "--address", address)
            if not server.wait_until(lambda: succeeds(*health), BOOT_SECONDS):
                raise server.failure("did not start")
            yield Server(address, server.pid, f"Temporal CLI {version}")

    @contextmanager
    def _restate(self) -> Iterator[Server]:
        """A new one for each run, as the jobs that a capped run leaves would be retried during the next."""
        program, (node, admin, ingress, worker) = restate_server(), free_ports(4)
        # Its variables would win over the file.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RESTATE_")}
        with tempfile.TemporaryDirectory(dir=self._folder) as home:
            # With fewer than its 24, more records share a write. On two cores that saves it a third of its CPU time.
            partitions = max((os.cpu_count() or 1) // 2, 1)
            config = Path(home, "restate.toml")
            config.write_text(RESTATE_CONFIG.format(node=node, admin=admin, ingress=ingress, partitions=partitions))
            command = [program, "--config-file", config, "--no-logo"]
            with running(command, self._folder / "Restate server.log", cwd=home, env=environment) as server:
                url = f"http://127.0.0.1:{ingress}"
                if not server.wait_until(lambda: answers(f"{url}/restate/health"), BOOT_SECONDS, every=0.1):
                    raise server.failure("did not start")
                settings = {"BENCH_ADMIN": f"http://127.0.0.1:{admin}", "GRANIAN_PORT": str(worker)}
                yield Server(url, server.pid, f"Restate {RESTATE_VERSION}", settings=settings)
