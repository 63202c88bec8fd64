"""From RabbitMQ 4.3, a queue waits a minute for a consumer whose node has died, unless it is told not to."""

import shlex
from collections.abc import Mapping
from typing import Any

from inturn.admin.findings import Finding, listed, warning
from inturn_topology import Names
from inturn_topology.plan import QUICK_FAILOVER

_SETTING = QUICK_FAILOVER.removeprefix("x-")
_QUICK_ENOUGH_MS = 2_000


def slow_failover(queues: Mapping[str, Mapping[str, Any]], names: Names, vhost: str) -> list[Finding]:
    """Queues that were declared without the argument, which cannot be added. A policy does the same."""
    slow = {name: queue for name, queue in queues.items() if _is_slow(queue)}
    if not slow:
        return []
    message = f"If a node dies, RabbitMQ keeps the next worker waiting for a minute at {listed(sorted(slow), 3)}."
    # Only one policy applies to a queue, so a second one would be ignored or displace the first.
    policies = sorted({f'"{queue["policy"]}"' for queue in slow.values() if queue.get("policy")})
    remedies = [f'Add "{_SETTING}": 0 to the policy {listed(policies)}.'] if policies else []
    if not all(queue.get("policy") for queue in slow.values()):
        # A low priority leaves every queue that has a policy with that one.
        command = ["rabbitmqctl", "set_policy", "-p", vhost, "--apply-to", "quorum_queues", "--priority=-1"]
        command += [f"{names.app}.failover", f"^{names.app}\\.", f'{{"{_SETTING}": 0}}']
        remedies.append(f"Run `{shlex.join(command)}`.")
    return [warning("failover", message, " ".join(remedies))]


def _is_slow(queue: Mapping[str, Any]) -> bool:
    arguments, policy = queue.get("arguments") or {}, queue.get("effective_policy_definition") or {}
    if not arguments.get("x-single-active-consumer") or len(queue.get("members", ())) < 2:
        return False
    return QUICK_FAILOVER not in arguments and policy.get(_SETTING, 60_000) > _QUICK_ENOUGH_MS
