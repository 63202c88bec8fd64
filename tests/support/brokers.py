"""Fixtures that give tests a real RabbitMQ."""

import os
import secrets
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest

from inturn.dev.broker import EmbeddedBroker, shared_config_dir
from inturn.dev.broker.install import chosen_series
from inturn_topology.versions import version_number
from tests.support.cluster import Cluster
from tests.support.management import Management
from tests.support.proxy import Proxy

IMAGE = "rabbitmq:4.3.6-management"
CONTAINER_FILES = {
    "rabbitmq.conf": "/etc/rabbitmq/conf.d/20-inturn.conf",
    "advanced.config": "/etc/rabbitmq/advanced.config",
    "enabled_plugins": "/etc/rabbitmq/enabled_plugins",
    "rabbitmq-env.conf": "/etc/rabbitmq/rabbitmq-env.conf",
}


class BrokerAddress(NamedTuple):
    url: str
    management_url: str


SHARED = pytest.StashKey[BrokerAddress]()


def engine_answers():
    import docker
    from testcontainers.core.docker_client import DockerClient

    try:
        return DockerClient().client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def container_broker():
    from testcontainers.community.rabbitmq import RabbitMqContainer

    image = f"rabbitmq:{series}-management" if (series := chosen_series()) else IMAGE
    password = secrets.token_hex(16)
    container = RabbitMqContainer(image, port=5672, username="inturn", password=password, vhost="/")
    container.with_exposed_ports(15672)
    for name, target in CONTAINER_FILES.items():
        container.with_copy_into_container((shared_config_dir() / name).read_bytes(), target)
    with container:
        authority = f"inturn:{password}@{container.get_container_host_ip()}"
        yield BrokerAddress(
            f"amqp://{authority}:{container.get_exposed_port(5672)}/",
            f"http://{authority}:{container.get_exposed_port(15672)}",
        )


@contextmanager
def any_broker():
    """The broker that the environment names, else a container, else an embedded one."""
    url, management_url = os.environ.get("INTURN_TEST_URL"), os.environ.get("INTURN_TEST_MANAGEMENT_URL")
    if url and management_url:
        yield BrokerAddress(url, management_url)
    elif url or management_url:
        raise pytest.UsageError("Set both INTURN_TEST_URL and INTURN_TEST_MANAGEMENT_URL, or neither.")
    else:
        with container_broker() if engine_answers() else EmbeddedBroker() as started:
            yield BrokerAddress(started.url, started.management_url)


def shared_broker(config):
    if SHARED not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[SHARED] = stack.enter_context(any_broker())
    return config.stash[SHARED]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    # The xdist controller owns the broker, as only it outlives every worker.
    node.workerinput["broker"] = tuple(shared_broker(node.config))


@pytest.fixture(scope="session")
def broker(pytestconfig):
    """The broker that all tests share. Keep to names under `app_name`, and never stop or alarm it."""
    if hasattr(pytestconfig, "workerinput"):
        return BrokerAddress(*pytestconfig.workerinput["broker"])
    return shared_broker(pytestconfig)


@pytest.fixture(scope="session")
def management(broker):
    with Management(broker.management_url) as api:
        yield api


@pytest.fixture(scope="session")
def series(management):
    """The shared broker's version, as in `(4, 3)`. INTURN_RABBITMQ_SERIES chooses it."""
    return version_number(management.get("overview")["rabbitmq_version"])[:2]


@pytest.fixture
def app_name(management):
    """A name that no other test has. Whatever is named `<app_name>.*` is deleted afterwards."""
    name = f"t{secrets.token_hex(5)}"
    yield name
    management.delete_prefixed(f"{name}.")


@pytest.fixture
def proxy(broker):
    """A breakable route to the shared broker."""
    with Proxy(broker.url) as route:
        yield route


@pytest.fixture
def start_broker():
    """Starts embedded brokers, with the arguments of `EmbeddedBroker`, and closes them afterwards."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(EmbeddedBroker(*args, **options))


@pytest.fixture
def own_broker(request, start_broker):
    """A broker that this test may kill, restart or alarm. `@pytest.mark.own_broker(...)` configures it."""
    marker = request.node.get_closest_marker("own_broker")
    return start_broker(**(marker.kwargs if marker else {}))


@pytest.fixture
def cluster():
    """Three nodes that this test may kill and restart."""
    with Cluster() as nodes:
        yield nodes
