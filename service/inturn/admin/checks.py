"""The checks of an app's topology that the doctor and the workers share. Each returns only what is wrong."""

from collections.abc import Mapping
from typing import Any

from inturn.admin.findings import Finding, fault, listed
from inturn.admin.management import Management
from inturn.broker.admin import BrokerAdmin
from inturn_topology import Names
from inturn_topology.plan import history_queue, plan, subscription_queue
from inturn_topology.policies import harms

_REDECLARE = "A running worker declares it again within a minute; otherwise start one."


def rebuild_rings(names: Names, partitions: int) -> str:
    return f"Stop the workers and run `inturn resize --app {names.app} {partitions}`, which rebuilds the rings."


async def missing_objects(admin: BrokerAdmin, names: Names, partitions: int) -> list[Finding]:
    wanted, findings = plan(names, partitions), []
    there = await admin.depths(queue.name for queue in wanted.queues)
    for kind, loss in _losses(names).items():
        if gone := [each.name for each in wanted.queues if each.name.startswith(kind) and each.name not in there]:
            findings.append(fault("queues", f"Missing queue: {listed(gone)}.", f"{_REDECLARE} {loss}"))
    if gone := await admin.missing_exchanges(each.name for each in (wanted.layout, *wanted.exchanges, wanted.ready)):
        findings.append(fault("queues", f"Missing exchange: {listed(gone)}.", _REDECLARE))
    return findings


async def wrong_bindings(management: Management, names: Names, partitions: int) -> list[Finding]:
    wanted, findings = plan(names, partitions).bindings, []
    for exchange in dict.fromkeys(binding.exchange for binding in wanted):
        planned = {(binding.queue, binding.key) for binding in wanted if binding.exchange == exchange}
        found, is_ring = await management.bindings(exchange), exchange in (names.jobs, names.control)
        if unbound := sorted({queue for queue, _ in planned} - {queue for queue, _ in found}):
            remedy = rebuild_rings(names, partitions) if is_ring else _REDECLARE
            findings.append(fault("bindings", f'Not bound to "{exchange}": {listed(unbound)}.', remedy))
        # Anyone may listen in on a fanout, but on a ring a foreign queue takes a share of the keys.
        if is_ring and (foreign := sorted(f"{queue} (key {key})" for queue, key in found - planned)):
            message = f'Bound to "{exchange}" and taking jobs from their partitions: {listed(foreign)}.'
            findings.append(fault("bindings", message, f"Unbind it. {rebuild_rings(names, partitions)}"))
    return findings


def harmful_policies(queues: Mapping[str, Mapping[str, Any]], names: Names, partitions: int) -> list[Finding]:
    hit: dict[tuple[str, str, str], list[str]] = {}
    prefix = names.subscription("")
    subscribed = [subscription_queue(names, name.removeprefix(prefix)) for name in queues if name.startswith(prefix)]
    history_bytes = (queues.get(names.history, {}).get("arguments") or {}).get("x-max-length-bytes", 0)
    for queue in (*plan(names, partitions).queues, *subscribed, history_queue(names, history_bytes)):
        found = queues.get(queue.name, {})
        definition = found.get("effective_policy_definition") or {}
        kinds = [kind for kind in ("policy", "operator_policy") if found.get(kind)]
        source = " or ".join(f'{kind.replace("_", " ")} "{found[kind]}"' for kind in kinds)
        for name, harm in harms(queue, definition).items():
            hit.setdefault((source, f"{name}={definition[name]}", harm), []).append(queue.name)
    return [
        fault(
            "policies",
            f"The {source} sets {setting} on {listed(affected, 3)}: {harm}.",
            f'Remove that setting, or change the pattern so that it matches no name that starts with "{names.app}."',
        )
        for (source, setting, harm), affected in hit.items()
    ]


def _losses(names: Names) -> dict[str, str]:
    return {
        names.jobs: "Its unread jobs are lost: submit them again, with the same ids.",
        names.control: "Its unread cancels, callbacks and urgent jobs are lost: send them again.",
        f"{names.app}.journal": "Its partition's unfinished jobs, pauses and remembered ids are lost.",
        f"{names.app}.overflow": "The queued jobs that it held are lost: cancel them, and submit them again.",
        f"{names.app}.delay": (
            "Its delayed jobs are lost, and once due they hold up their keys' later ones. "
            "Find them with `inturn jobs --state scheduled`, and cancel or replace them."
        ),
        names.dead: "Its dead letters are lost.",
    }
