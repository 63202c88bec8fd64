"""The doctor's check of the archive."""

from collections.abc import Sequence

from inturn.admin.findings import Finding, fault, listed, ok, warning
from inturn.broker.admin import BrokerAdmin
from inturn.wire.presence import WorkerStatus
from inturn_topology import Names

BEHIND_SECONDS = 300
_CHECK = "history"


async def check_history(admin: BrokerAdmin, names: Names, workers: Sequence[WorkerStatus]) -> list[Finding]:
    """Nothing, for an app that has no archive."""
    depth = (await admin.depths([names.history])).get(names.history)
    return judge_history(names.history, depth.ready if depth else None, workers)


def judge_history(queue: str, waiting: int | None, workers: Sequence[WorkerStatus]) -> list[Finding]:
    archives = [worker.history for worker in workers if worker.history]
    if not archives:
        message = f'No running worker has INTURN_HISTORY_URL, so no job is archived. "{queue}" is left over.'
        remedy = "Set it again, or delete that queue if the archive is off for good."
        return [warning(_CHECK, message, remedy)] if workers and waiting is not None else []
    findings = []
    if without := [worker.worker for worker in workers if not worker.history]:
        message = f"These workers have no INTURN_HISTORY_URL, so their jobs are not archived: {listed(without)}."
        findings.append(fault(_CHECK, message, "Give every worker the same."))
    if (count := len({each.database for each in archives})) > 1:
        message = f"The workers' INTURN_HISTORY_URL names {count} places, and each may get only some of the records."
        findings.append(warning(_CHECK, message, "Give every worker the same. SQLite serves only one machine."))
    if problem := next((each.problem for each in archives if each.problem), None):
        remedy = f'Mend that before "{queue}" is full. Its records are then stored by themselves.'
        findings.append(fault(_CHECK, f"The archive cannot be written. {problem}", remedy))
    if (lag := max(each.lag for each in archives)) > BEHIND_SECONDS:
        message = f'The archive is {lag // 60:,} minutes behind, with {waiting or 0:,} more messages in "{queue}".'
        findings.append(warning(_CHECK, message, "If that grows, give the database more power or a shorter retention."))
    if dropped := sum(each.dropped for each in archives):
        message = f'{dropped:,} records are missing from the archive, as "{queue}" was full or gone.'
        remedy = "They cannot be brought back. This notice ends when those workers restart."
        findings.append(warning(_CHECK, message, remedy))
    return findings or [ok(_CHECK, "The archive is up to date." if lag < 10 else f"The archive is {lag} s behind.")]
