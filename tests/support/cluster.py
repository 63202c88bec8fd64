"""A cluster of embedded brokers on loopback."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from inturn.dev.broker import EmbeddedBroker, Identity
from inturn.dev.broker.install import ensure_installed
from inturn.dev.broker.process import Port, start_epmd
from inturn_topology.versions import KHEPRI_BY_DEFAULT, version_number


class Cluster:
    """A context manager. Each of `.nodes` is an `EmbeddedBroker` that can be killed and started again."""

    def __init__(self, size=3, *, config=()):
        self._size = size
        self._config = config
        self.nodes = []

    @property
    def url(self):
        """Every node's URL, as `INTURN_URL` takes them."""
        return ",".join(node.url for node in self.nodes)

    @property
    def management_url(self):
        return next(node.management_url for node in self.nodes if node.running)

    def __enter__(self):
        with ExitStack() as stack:
            # Erlang nodes find each other through one port mapper, which must outlive any of them.
            port = Port()
            stack.callback(port.release)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inturn-epmd-")))
            stack.callback(start_epmd(ensure_installed(), port.number, folder / "epmd.log").kill)

            shared = Identity(epmd_port=port.number)
            names = [f"inturn{number}@localhost" for number in range(1, self._size + 1)]
            config = [
                "cluster_formation.peer_discovery_backend = classic_config",
                *(f"cluster_formation.classic_config.nodes.{i} = {name}" for i, name in enumerate(names, 1)),
                *self._config,
            ]
            self.nodes = [
                EmbeddedBroker(config=config, identity=shared.model_copy(update={"node": name})) for name in names
            ]
            for node in self.nodes:
                stack.callback(node.close)
            self.start()
            if version_number(ensure_installed().name) < KHEPRI_BY_DEFAULT:
                self.nodes[0].enable_khepri()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        """Start the nodes that are down, together, as none finishes booting without a majority."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            list(pool.map(EmbeddedBroker.start, self.nodes))
