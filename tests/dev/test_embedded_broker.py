"""The embedded broker is private, keeps what it should, and leaves nothing behind."""

import ipaddress
import json
import os
import signal
import ssl
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import aio_pika
import psutil
import pytest
import rattler
import trustme

from inturn.dev.broker import EmbeddedBroker, EmbeddedBrokerError, install
from tests.support.management import Management, path

PARENT = """
import json, signal, sys
from inturn.dev.broker import EmbeddedBroker

signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with EmbeddedBroker(*sys.argv[1:]) as broker:
    print(json.dumps([broker.management_url, str(broker.data_dir)]), flush=True)
    sys.stdin.read()
"""


@contextmanager
def parent_process(*args):
    """A program that runs a broker in a process group of its own, as a terminal would start it."""
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, *args],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as parent:
        management_url, data_dir = json.loads(parent.stdout.readline())
        yield parent, management_url, Path(data_dir)


def processes_of(broker):
    """The VM, the port mapper, their supervisors and their children."""
    supervisors = [child for child in psutil.Process().children() if folder_of(child) == broker.data_dir.resolve()]
    return [process for supervisor in supervisors for process in (supervisor, *supervisor.children(recursive=True))]


def folder_of(process):
    with suppress(psutil.Error):
        return Path(process.cwd())


def read_each(processes, read):
    """Leaves out those that have ended, such as the `df` with which the broker watches its disk."""
    for process in processes:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            yield read(process)


def survivors(processes):
    """Those that have not ended within a minute. Init may be slow to reap, so a zombie has ended."""
    for _ in range(600):
        alive = []
        for process in psutil.wait_procs(processes, timeout=0.1)[1]:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        if not alive:
            break
    return alive


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def embedded(authority, tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with EmbeddedBroker(config=[f"ssl_options.certfile = {pem}", f"ssl_options.keyfile = {pem}"]) as broker:
        yield broker


@pytest.mark.xdist_group("embedded")
class TestARunningBroker:
    def test_it_listens_on_loopback_only(self, embedded):
        listeners = [
            connection.laddr
            for connections in read_each(processes_of(embedded), psutil.Process.net_connections)
            for connection in connections
            if connection.status == psutil.CONN_LISTEN
        ]
        assert len({port for _, port in listeners}) == 5  # AMQP, TLS, management, distribution, epmd
        assert [ip for ip, _ in listeners if not ipaddress.ip_address(ip).is_loopback] == []

    def test_other_users_cannot_read_its_password(self, embedded):
        password = urlsplit(embedded.url).password
        files = [file for file in embedded.data_dir.rglob("*") if file.is_file()]
        assert password in (embedded.data_dir / "rabbitmq.conf").read_text()
        assert [file for file in files if file.stat().st_mode & 0o077] == []
        assert not any(
            password in " ".join(words) for words in read_each(processes_of(embedded), psutil.Process.cmdline)
        )
        assert password not in embedded.log_path.read_text()

    def test_it_has_one_account_and_the_shared_settings(self, embedded):
        with Management(embedded.management_url) as api:
            assert [user["name"] for user in api.get("users")] == ["inturn"]
            assert "x-consistent-hash" in [kind["name"] for kind in api.get("overview")["exchange_types"]]
        setting = "application:get_env(rabbit, dead_letter_worker_consumer_prefetch)."
        assert embedded.ctl("eval", setting).strip() == "{ok,1000}"

    async def test_ssl_options_turn_on_a_tls_listener(self, embedded, authority):
        context = ssl.create_default_context()
        authority.configure_trust(context)
        async with await aio_pika.connect(embedded.tls_url, ssl_context=context) as connection:
            assert (await connection.channel()).is_initialized

    def test_it_comes_back_from_sigkill_at_the_same_address(self, embedded):
        address, before = embedded.management_url, processes_of(embedded)
        assert (embedded.pid, "beam.smp") in read_each(before, lambda process: (process.pid, process.name()))
        embedded.kill()
        assert survivors(before) == []
        embedded.start()
        with Management(address) as api:
            assert api.get("whoami")["name"] == "inturn"


def test_it_outlasts_ctrl_c_but_not_its_parent():
    with parent_process() as (parent, management_url, data_dir):
        family = psutil.Process(parent.pid).children(recursive=True)
        assert {"beam.smp", "epmd"} <= set(read_each(family, psutil.Process.name))
        assert parent.pid not in read_each(family, lambda process: os.getpgid(process.pid))

        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        with Management(management_url) as api:
            assert api.get("whoami")["name"] == "inturn"

        parent.kill()
    assert survivors(family) == []
    assert not data_dir.exists()


def test_a_data_folder_has_one_user_at_a_time_and_keeps_messages_and_password(tmp_path, start_broker):
    folder = tmp_path / "my données"
    with parent_process(folder) as (parent, first_url, _):
        with Management(first_url) as api:
            api.put(path("queues", "/", "kept"), {"durable": True})
            assert api.publish("", "kept", "hello", delivery_mode=2)
        with pytest.raises(EmbeddedBrokerError, match="Another embedded broker is using"):
            start_broker(folder)
        parent.kill()

    # The first broker is still shutting down at this point.
    second = start_broker(folder)
    assert urlsplit(second.url).password == urlsplit(first_url).password
    with Management(second.management_url) as api:
        assert [message["payload"] for message in api.take("kept")] == ["hello"]


def test_a_failed_boot_shows_the_cause_and_leaves_no_process():
    before = set(psutil.Process().children())
    with pytest.raises(EmbeddedBrokerError, match="no_such_setting"):
        EmbeddedBroker(config=["no_such_setting = 1"]).start()
    assert set(psutil.Process().children()) <= before


def test_a_cache_path_with_a_space_gets_a_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("INTURN_CACHE_DIR", str(tmp_path / "my cache"))
    with pytest.raises(EmbeddedBrokerError, match="Set INTURN_CACHE_DIR"):
        EmbeddedBroker().start()


@pytest.fixture
def conda_forge(tmp_path, monkeypatch):
    """Stands in for the download. It has 4.2.5, and its first installation breaks off."""
    attempts = []

    async def solve(channels, specs, **_):
        record = SimpleNamespace(name=rattler.PackageName("rabbitmq-server"), version=rattler.Version("4.2.5"))
        if not rattler.VersionSpec(rattler.MatchSpec(specs[0]).version).matches(record.version):
            raise LookupError("no candidates")
        return [record]

    async def download(packages, prefix, **_):
        attempts.append(prefix)
        prefix.mkdir()
        (prefix / f"attempt-{len(attempts)}").touch()
        if len(attempts) == 1:
            raise ConnectionError("network is down")

    monkeypatch.setenv("INTURN_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("INTURN_RABBITMQ_SERIES", raising=False)
    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", download)


def test_an_interrupted_install_is_redone_and_a_finished_one_is_not(conda_forge, tmp_path):
    with pytest.raises(EmbeddedBrokerError, match="network is down"):
        install.ensure_installed()
    assert install.ensure_installed() == tmp_path / "rabbitmq-4.2"
    assert [file.name for file in install.ensure_installed().glob("attempt-*")] == ["attempt-2"]


def test_a_chosen_series_is_never_replaced_by_another(conda_forge, tmp_path, monkeypatch):
    for series in ("4.1", "4.2"):
        (tmp_path / f"rabbitmq-{series}").mkdir()
        (tmp_path / f"rabbitmq-{series}" / ".installed").touch()
    monkeypatch.setenv("INTURN_RABBITMQ_SERIES", "4.1")
    assert install.ensure_installed().name == "rabbitmq-4.1"
    for series, error in [("4.3", "Could not install RabbitMQ 4.3 from"), ("latest", "Set it to a series")]:
        monkeypatch.setenv("INTURN_RABBITMQ_SERIES", series)
        with pytest.raises(EmbeddedBrokerError, match=error):
            install.ensure_installed()
