"""The RabbitMQ versions that inturn runs on, and those at which its behaviour changes."""

import re

from inturn_topology.errors import TopologyError

# Before this, a delivery limit of -1 is a real limit.
OLDEST = (4, 0)
# Before this, a node on Khepri that was killed can fail its next start.
SAFE_RESTART = (4, 0, 7)
# From the first a new broker keeps its bindings in Khepri, and from the second every broker does.
KHEPRI_BY_DEFAULT, KHEPRI_ALWAYS = (4, 2), (4, 3)
# Before this, a channel can get its deliveries out of order after a leader change.
OLDEST_FOR_CLUSTERS = (4, 2, 6)
# From this on each priority has its own rank. Before, there are two ranks: above 4, and the rest.
STRICT_PRIORITIES = (4, 3)
# From this on a dead node's consumer stays active for a minute, unless its queue says otherwise.
SLOW_FAILOVER = (4, 3)


def version_number(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def require_version(version: str) -> None:
    if version_number(version) < OLDEST:
        raise TopologyError(
            f"inturn needs RabbitMQ 4.0 or later, and this broker is {version}. Upgrade the broker, "
            "or try inturn on its embedded one with `inturn dev`."
        )
