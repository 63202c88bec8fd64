"""A worker's periodic checks, so that no fault in the broker waits for someone to run the doctor."""

import asyncio
import os
from collections.abc import Callable, Collection

import structlog

from inturn.admin.checks import harmful_policies, missing_objects, rebuild_rings, wrong_bindings
from inturn.admin.findings import Finding, fault
from inturn.admin.management import Management, ManagementError
from inturn.broker import AmqpLink, BrokerError, BrokerRefused, PublishResult, Session
from inturn.broker.admin import BrokerAdmin
from inturn.partition import PartitionContext
from inturn.wire.envelope import JSON, Message, Properties
from inturn_topology.ring import probe_keys

log = structlog.get_logger()

PERIOD_SECONDS = 30.0
# With no address to answer to, the right owner does nothing. Any other reports a disturbed ring.
_HARMLESS = b'{"op":"status"}'


async def audit(
    context: PartitionContext, session: Session, owned: Callable[[], Collection[int]], clear: Callable[[str], None]
) -> None:
    """Runs until cancelled. Policies and bindings are checked if INTURN_MANAGEMENT_URL is set.

    Args:
        owned: The worker's partitions. Only the owner of the first one checks, so a fleet costs no more than one.
        clear: Withdraws an alert.
    """
    standing: set[str] = set()
    while True:
        await asyncio.sleep(PERIOD_SECONDS)
        try:
            link = await session.link()
            if not isinstance(link, AmqpLink):
                return
            findings = await _run_checks(BrokerAdmin(link), context) if 0 in owned() and not link.blocked else []
        except BrokerRefused as error:
            context.alert("broker_refused:checks", f"The broker refused the worker's periodic checks: {error}")
            continue
        except BrokerError as error:
            log.debug("audit_skipped", reason=str(error))
            continue
        except Exception:
            log.exception("audit_crashed")
            continue
        alerts = {f"{_ALERTS[finding.check]}:{finding.message}": finding for finding in findings}
        for name, finding in alerts.items():
            context.alert(name, f"{finding.message} {finding.remedy}")
        for name in standing - alerts.keys():
            clear(name)
        # What a missing queue held stays lost after the repair, so that alert is left to run its time.
        standing = {name for name, finding in alerts.items() if finding.check != "queues"}
        if any(finding.check != "policies" for finding in findings):
            context.repair()


_ALERTS = {"queues": "queue_missing", "bindings": "binding_wrong", "policies": "policy_unsafe"}


async def _run_checks(admin: BrokerAdmin, context: PartitionContext) -> list[Finding]:
    names, partitions = context.names, context.partitions
    findings = await missing_objects(admin, names, partitions) or await _probe_rings(admin, context)
    if url := os.environ.get("INTURN_MANAGEMENT_URL"):
        try:
            async with Management(url, admin.vhost) as management:
                findings += harmful_policies(await management.queues(names.app), names, partitions)
                if not any(finding.check == "queues" for finding in findings):
                    findings += await wrong_bindings(management, names, partitions)
        except ManagementError as error:
            log.warning("policies_not_checked", reason=str(error))
    return findings


async def _probe_rings(admin: BrokerAdmin, context: PartitionContext) -> list[Finding]:
    findings = []
    for exchange in (context.names.jobs, context.names.control):
        messages = [Message(exchange, key, _HARMLESS, Properties(JSON)) for key in probe_keys(context.partitions)]
        if PublishResult.UNROUTABLE in await admin.publish(messages):
            rebuild = rebuild_rings(context.names, context.partitions)
            remedy = f"It is being bound again. If that disturbs the ring: {rebuild}"
            findings.append(fault("bindings", f'No queue is bound to "{exchange}", so it drops everything.', remedy))
    return findings
