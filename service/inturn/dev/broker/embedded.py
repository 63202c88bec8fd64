"""One RabbitMQ node, from first start to clean-up."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import httpx
from filelock import FileLock, Timeout

from inturn.dev.broker.errors import EmbeddedBrokerError
from inturn.dev.broker.install import ensure_installed
from inturn.dev.broker.process import LOOPBACK, Port, SupervisedProcess, start_epmd
from inturn.dev.broker.settings import (
    USER,
    Identity,
    environment,
    has_management,
    has_tls,
    write_config,
    write_private,
)
from inturn_topology.versions import KHEPRI_BY_DEFAULT, version_number

CTL_TIMEOUT = 120


class EmbeddedBroker:
    """A RabbitMQ node on loopback that ends with this process, however this process ends.

    Every method blocks, so async code calls them through `asyncio.to_thread`. Entering the context
    starts the broker and leaving it closes it.

    Args:
        data_dir: Keeps the messages, the password and (while they are free) the ports between runs.
            Without it, everything lives in a temporary folder.
        config: More `rabbitmq.conf` lines, which win over the defaults. `ssl_options.*` lines turn
            on the listener at `tls_url`. Changes to the attribute apply at the next start.
        plugins: The plugins to enable in place of the usual ones.
        identity: For a node of a cluster. If it has an `epmd_port`, the caller runs that port mapper.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        config: Sequence[str] = (),
        plugins: Sequence[str] | None = None,
        identity: Identity | None = None,
    ) -> None:
        self.config = list(config)
        self.plugins = plugins
        self._kept_dir = None if data_dir is None else Path(data_dir).expanduser().resolve()
        self._identity = identity.model_copy() if identity else Identity()
        self._runs_epmd = not self._identity.epmd_port
        self._home: Path | None = None
        self._claims = ExitStack()
        self._held_by_supervisor: list[int] = []
        self._server: SupervisedProcess | None = None
        self._epmd: SupervisedProcess | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        return self._address("amqp", self._identity.amqp_port) + "/"

    @property
    def tls_url(self) -> str:
        return self._address("amqps", self._identity.tls_port) + "/"

    @property
    def management_url(self) -> str:
        """The management UI and API, with the user name and password."""
        return self._address("http", self._identity.management_port)

    @property
    def node(self) -> str:
        return self._identity.node

    @property
    def data_dir(self) -> Path:
        if self._home is None:
            raise EmbeddedBrokerError("The embedded broker has not been started.")
        return self._home

    @property
    def log_path(self) -> Path:
        return self.data_dir / "rabbitmq.log"

    @property
    def running(self) -> bool:
        return self._server is not None and self._server.running

    @property
    def pid(self) -> int:
        """The process id of the Erlang VM."""
        if self._server is None or not self._server.running:
            raise EmbeddedBrokerError("The embedded broker is not running.")
        return self._server.pid

    def start(self) -> Self:
        """Return once the broker accepts connections. A restart has the same ports and data."""
        if self.running:
            return self
        self.kill()  # clears away what a crash left
        prefix = ensure_installed()
        first_start = self._home is None
        try:
            if first_start:
                self._claim()
            self._boot(prefix)
        except BaseException:
            self.kill()
            if first_start:
                self.close()
            raise
        return self

    def stop(self) -> None:
        """Shut down cleanly, keeping the ports and data for another `start`."""
        if server := self._server:
            server.stop()
        self._forget_processes()

    def kill(self) -> None:
        """End the broker with SIGKILL, keeping the ports and data for another `start`."""
        if server := self._server:
            server.kill()
        self._forget_processes()

    def close(self) -> None:
        """End the broker and give up its ports and its folder. A temporary folder is removed."""
        if self._kept_dir:
            self.stop()
        else:
            self.kill()
        self._claims.close()
        self._home = None

    def ctl(self, *args: str) -> str:
        """Run `rabbitmqctl` against this node and return what it prints."""
        prefix = ensure_installed()
        done = subprocess.run(
            [prefix / "lib/rabbitmq/sbin/rabbitmqctl", "--quiet", *args],
            env=environment(prefix, self.data_dir, self._identity),
            cwd=self.data_dir,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=CTL_TIMEOUT,
        )
        if done.returncode:
            raise EmbeddedBrokerError(f"rabbitmqctl failed:\n{done.stdout}{done.stderr}".strip())
        return done.stdout

    def enable_khepri(self) -> None:
        """Leave Mnesia, which shuffles the rings at a restart. A cluster must be whole first."""
        self.ctl("enable_feature_flag", "--experimental", "khepri_db")

    def _address(self, scheme: str, port: int) -> str:
        if not port:
            raise EmbeddedBrokerError("The embedded broker has no address until it is started.")
        return f"{scheme}://{USER}:{self._identity.password}@{LOOPBACK}:{port}"

    def _claim(self) -> None:
        """Take a folder and ports, which stay ours until `close`."""
        if self._kept_dir:
            home = self._kept_dir
            self._lock(home)
        else:
            home = Path(self._claims.enter_context(tempfile.TemporaryDirectory(prefix="inturn-broker-")))
        saved = home / "identity.json"
        if saved.exists():
            self._identity = Identity.model_validate_json(saved.read_bytes())
        identity = self._identity
        identity.amqp_port = self._reserve(identity.amqp_port)
        identity.tls_port = self._reserve(identity.tls_port)
        identity.management_port = self._reserve(identity.management_port)
        identity.distribution_port = self._reserve(identity.distribution_port)
        if self._runs_epmd:
            identity.epmd_port = self._reserve(identity.epmd_port)
        write_private(saved, identity.model_dump_json())
        self._home = home
        write_private(self.log_path, "")

    def _lock(self, home: Path) -> None:
        import fcntl  # absent on Windows, where this module must still import

        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._claims.enter_context(FileLock(home / "owner.lock", timeout=0, thread_local=False))
        except Timeout:
            raise EmbeddedBrokerError(
                f"Another embedded broker is using {home}. Stop it, or choose another data folder."
            ) from None
        except OSError as error:
            raise EmbeddedBrokerError(f"Cannot keep the broker's data in {home}: {error.strerror}.") from error
        # The supervisor shares this second lock, so we wait here while a dead owner's broker shuts down.
        in_use = self._claims.enter_context((home / "server.lock").open("w"))
        fcntl.flock(in_use, fcntl.LOCK_EX)
        self._held_by_supervisor = [in_use.fileno()]

    def _reserve(self, preferred: int) -> int:
        port = Port(preferred)
        self._claims.callback(port.release)
        return port.number

    def _boot(self, prefix: Path) -> None:
        write_config(self.data_dir, self._identity, self.config, self.plugins)
        if self._runs_epmd:
            self._epmd = start_epmd(prefix, self._identity.epmd_port, self.log_path)
        self._server = server = SupervisedProcess(
            [prefix / "lib/rabbitmq/sbin/rabbitmq-server", "-noinput"],
            env=environment(prefix, self.data_dir, self._identity),
            log=self.log_path,
            scratch=None if self._kept_dir else self.data_dir,
            hold=self._held_by_supervisor,
        )
        server.wait_for_port(self._identity.amqp_port)
        if has_tls(self.config):
            server.wait_for_port(self._identity.tls_port)
        if has_management(self.plugins):
            server.wait_until(self._management_answers)
        if version_number(prefix.name) < KHEPRI_BY_DEFAULT and self._runs_epmd:
            self.enable_khepri()

    def _management_answers(self) -> bool:
        """The API listens early, but fails requests about nodes until the boot has quite finished."""
        overview = f"http://{LOOPBACK}:{self._identity.management_port}/api/overview"
        try:
            response = httpx.get(overview, auth=(USER, self._identity.password), trust_env=False)
        except httpx.TransportError:
            return False
        return not response.is_server_error

    def _forget_processes(self) -> None:
        if epmd := self._epmd:
            epmd.kill()
        self._server = self._epmd = None
