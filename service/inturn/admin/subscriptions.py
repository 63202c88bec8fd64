"""The doctor's check of subscriptions: the broker's queues and bindings against what the workers' code asks for."""

from collections.abc import Sequence

from inturn.admin.findings import Finding, fault, listed, not_checked, ok, warning
from inturn.admin.management import Management
from inturn.broker.admin import BrokerAdmin
from inturn.wire.presence import WorkerStatus
from inturn.wire.subscriptions import MARKERS_KEPT
from inturn_topology import Names

_CHECK = "subscriptions"


async def check_subscriptions(
    admin: BrokerAdmin, management: Management | None, names: Names, workers: Sequence[WorkerStatus]
) -> list[Finding]:
    """Nothing, for an app that has none."""
    wanted: dict[str, set[tuple[str, str]]] = {}
    for worker in workers:
        for name, bindings in worker.subscriptions.items():
            wanted.setdefault(names.subscription(name), set()).update(bindings)
    known = await management.queues(names.app) if management else ()
    depths = await admin.depths({*wanted, *(queue for queue in known if queue.startswith(names.subscription("")))})
    findings = []
    for queue in sorted({*wanted, *depths}):
        if queue not in depths:
            remedy = "A running worker declares it again. What was published meanwhile is lost."
            findings.append(fault(_CHECK, f'Missing queue: "{queue}".', remedy))
        elif queue not in wanted:
            # Its last reader left at least that many markers. Reading the queue to count them could reorder it.
            waiting = depths[queue].ready - MARKERS_KEPT
            holds = f"up to {waiting:,} published messages" if waiting > 0 else "no published message"
            message = f'No running worker reads "{queue}", which holds {holds}.'
            remedy = f"If the subscription is gone for good, run `rabbitmqctl delete_queue -p {admin.vhost} {queue}`."
            if not workers:
                # Only a running worker can tell which subscriptions the app still has.
                remedy = "Start a worker."
            findings.append(warning(_CHECK, message, remedy))
        elif management:
            findings += _compare(queue, wanted[queue], await management.sources(queue))
    if wanted and not management:
        remedy = "Set INTURN_MANAGEMENT_URL."
        findings.append(not_checked(_CHECK, "Their queues' bindings need the management API.", remedy))
    return findings or ([ok(_CHECK, f"Bound and read: {listed(sorted(wanted))}.")] if wanted else [])


def _compare(queue: str, wanted: set[tuple[str, str]], found: set[tuple[str, str]]) -> list[Finding]:
    findings = []
    if missing := wanted - found:
        remedy = "Workers bind it within 30 s, if the exchange exists and their account may read it."
        findings.append(fault(_CHECK, f'"{queue}" is not bound to {_shown(missing)}.', remedy))
    if extra := found - wanted:
        message = f'"{queue}" is still bound to {_shown(extra)}, which no running worker asks for.'
        findings.append(warning(_CHECK, message, "Unbind it in the management UI, or the function gets those too."))
    return findings


def _shown(bindings: set[tuple[str, str]]) -> str:
    return listed([f'"{exchange}" with "{key}"' for exchange, key in sorted(bindings)])
