"""Everything that can be wrong with an app's broker and workers, each with its remedy."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from inturn.admin.checks import harmful_policies, missing_objects, wrong_bindings
from inturn.admin.failover import slow_failover
from inturn.admin.findings import Finding, Report, fault, listed, not_checked, ok, warning
from inturn.admin.history import check_history
from inturn.admin.management import Management, ManagementError
from inturn.admin.rings import check_ring
from inturn.admin.schedules import check_schedules
from inturn.admin.store import check_store
from inturn.admin.subscriptions import check_subscriptions
from inturn.broker import BrokerError
from inturn.broker.admin import BrokerAdmin
from inturn.client import Client
from inturn.wire.envelope import Message
from inturn.wire.errors import InturnError
from inturn.wire.presence import WorkerStatus
from inturn.wire.status import PartitionStatus, all_unplaced
from inturn_topology.versions import (
    KHEPRI_ALWAYS,
    OLDEST,
    OLDEST_FOR_CLUSTERS,
    SAFE_RESTART,
    SLOW_FAILOVER,
    version_number,
)

# Delays, schedules and expiry go by each machine's own clock.
SKEW_WARNING_MS, SKEW_FAULT_MS = 1_000, 5_000

_SET_MANAGEMENT_URL = "Set INTURN_MANAGEMENT_URL to http://user:password@host:15672, with the `management` tag."
_ALARM_REMEDY = "Free memory or disk on the broker, or raise its limit. Work resumes by itself."
_DIVERGED_REMEDY = (
    "Read its error with `inturn status KEY`. If a deploy caused it, roll the code back, and the job goes on by "
    "itself. Otherwise `inturn retry KEY ID --accept` does what the error says, and `inturn cancel KEY ID --force` "
    "ends the job with no cleanup."
)


async def examine(client: Client, management_url: str | None = None) -> Report:
    """Raises only if the broker cannot be reached. `management_url` is INTURN_MANAGEMENT_URL by default."""
    shared = await client.transport.admin()
    url = management_url or os.environ.get("INTURN_MANAGEMENT_URL")
    async with AsyncExitStack() as stack:
        admin = await stack.enter_async_context(shared.on_new_connection(f"inturn doctor {client.app}"))
        management = await stack.enter_async_context(Management(url, admin.vhost)) if url else None
        return Report(app=client.app, findings=await _Checks(client, admin, management).run())


class _Checks:
    def __init__(self, client: Client, admin: BrokerAdmin, management: Management | None) -> None:
        self._client = client
        self._names = client.names
        self._admin = admin
        self._management = management
        self._findings: list[Finding] = []
        self._partitions = 0
        self._queues: dict[str, dict[str, Any]] | None = None
        self._workers: list[WorkerStatus] = []
        self._roll_call = (0, 0)
        self._all_owned = False
        self._answers: list[PartitionStatus] = []

    async def run(self) -> list[Finding]:
        self._partitions = await self._admin.partitions(self._names)
        await self._check("version", self._version)
        await self._check("plugins", self._plugins)
        if version_number(self._admin.version) < KHEPRI_ALWAYS:
            await self._check("store", self._store)
        is_writable = await self._check("alarms", self._alarms)
        if not await self._check("app", self._app):
            return self._findings
        await self._check("queues", self._objects)
        await self._check("bindings", self._bindings)
        await self._check("policies", self._policies)
        if version_number(self._admin.version) >= SLOW_FAILOVER:
            await self._check("failover", self._failover)
        asking = {
            "workers": self._fleet,
            "partitions": self._owners,
            "jobs": self._jobs,
            "schedules": lambda: check_schedules(self._client, all_owned=self._all_owned),
            "placement": self._placement,
            "subscriptions": self._subscriptions,
            "history": lambda: check_history(self._admin, self._names, self._workers),
            "ring": self._rings,
            "clocks": self._clocks,
        }
        for name, check in asking.items():
            if is_writable:
                await self._check(name, check)
            else:
                self._findings.append(not_checked(name, "The broker takes no messages during an alarm."))
        return self._findings

    async def _check(self, name: str, check: Callable[[], Awaitable[list[Finding]]]) -> bool:
        try:
            findings = await check()
        except ManagementError as error:
            # An address that is set and does not work also stops the workers' checks, so it deserves more notice.
            finding = warning if self._management else not_checked
            findings = [finding(name, str(error), _SET_MANAGEMENT_URL)]
        except InturnError as error:
            findings = [fault(name, f"The check failed: {error}", "Mend that, with the operator's account.")]
        self._findings += findings
        return all(finding.level != "fault" for finding in findings)

    @property
    def _api(self) -> Management:
        if self._management is None:
            raise ManagementError("It needs the management API.")
        return self._management

    async def _queue_details(self) -> dict[str, dict[str, Any]]:
        if self._queues is None:
            self._queues = await self._api.queues(self._names.app)
        return self._queues

    async def _version(self) -> list[Finding]:
        try:
            replicas = max((len(each.get("members", ())) for each in (await self._queue_details()).values()), default=0)
        except ManagementError:
            replicas = 0
        return [judge_version(self._admin.version, replicas)]

    async def _plugins(self) -> list[Finding]:
        if await self._admin.has_hash_plugin():
            return [ok("plugins", "The consistent-hash exchange is enabled.")]
        remedy = "Run `rabbitmq-plugins enable rabbitmq_consistent_hash_exchange` on every node."
        return [fault("plugins", "The consistent-hash exchange is not enabled.", remedy)]

    async def _store(self) -> list[Finding]:
        return [await check_store(self._api)]

    async def _alarms(self) -> list[Finding]:
        try:
            alarms = await self._api.alarms()
        except ManagementError:
            if not self._partitions:
                raise
            alarms = await self._alarm_met_by_publishing()
        if alarms:
            return [fault("alarms", f"The broker takes no messages: {listed(alarms)}.", _ALARM_REMEDY)]
        return [ok("alarms", "There is none.")]

    async def _alarm_met_by_publishing(self) -> list[str]:
        # The broker tells only a connection that publishes. No worker is bound to this key.
        async with self._admin.on_new_connection(f"inturn doctor {self._names.app}") as admin:
            admin.timeout = min(admin.timeout, 3)
            with suppress(BrokerError):  # Any other cause shows in the checks that follow.
                await admin.publish([Message(self._names.workers, "nobody", b"{}")])
            return [admin.link.blocked] if admin.link.blocked else []

    async def _app(self) -> list[Finding]:
        app = self._names.app
        if await self._admin.depths([self._names.resize]):
            message = "A resize is running or was interrupted, and no worker can start."
            return [fault("app", message, "Let it end, or run the same `inturn resize` again.")]
        if not self._partitions:
            remedy = "Check the name and the virtual host, or start a worker, which declares it."
            return [fault("app", f'App "{app}" does not exist on this broker.', remedy)]
        return [ok("app", f'App "{app}" has {self._partitions} partitions.')]

    async def _objects(self) -> list[Finding]:
        findings = await missing_objects(self._admin, self._names, self._partitions)
        details = (self._queues or {}).items()
        if down := [name for name, each in details if len(each.get("online", ())) < len(each.get("members", ()))]:
            findings.append(warning("queues", f"A replica is down: {listed(down, 3)}.", "Bring its node back."))
        return findings or [ok("queues", "Every queue and exchange exists.")]

    async def _bindings(self) -> list[Finding]:
        return await wrong_bindings(self._api, self._names, self._partitions) or [ok("bindings", "All are in place.")]

    async def _policies(self) -> list[Finding]:
        findings = harmful_policies(await self._queue_details(), self._names, self._partitions)
        return findings or [ok("policies", "None overrides a safety argument.")]

    async def _failover(self) -> list[Finding]:
        findings = slow_failover(await self._queue_details(), self._names, self._admin.vhost)
        return findings or [ok("failover", "No replicated queue waits for a dead node's consumer.")]

    async def _fleet(self) -> list[Finding]:
        asked = self._client.clock()
        self._workers = workers = await self._client.workers()
        self._roll_call = asked, self._client.clock()
        if not workers:
            return [fault("workers", "No worker is running.", "Start one: `inturn worker module:app`.")]
        remedy = "Do as it says. A worker lists a problem for up to 150 s after it last met it."
        findings = [fault("workers", f"{each.worker}: {said}", remedy) for each in workers for said in each.problems]
        if silent := sorted({peer for each in workers for peer in each.peers} - {each.worker for each in workers}):
            remedy = "It may be frozen or overloaded. Look at its machine and its log."
            findings.append(warning("workers", f"No answer from {listed(silent)}.", remedy))
        return findings or [ok("workers", f"{len(workers)} running, with no problem to report.")]

    async def _owners(self) -> list[Finding]:
        answers = {each.partition: each for each in await self._client.partitions()} if self._workers else {}
        claimed = {number for worker in self._workers for number in worker.owned}
        unheard, findings = [number for number in range(self._partitions) if number not in answers], []
        self._all_owned, self._answers = not unheard, list(answers.values())
        if unowned := [number for number in unheard if number not in claimed]:
            remedy = (
                "Start a worker. If some run, try again in a few seconds; then read their logs, and look in the "
                "management UI for a foreign one among the consumers of the partition's journal."
            )
            findings.append(fault("partitions", f"No owner: partition {listed(unowned)}.", remedy))
        held = sorted(number for worker in self._workers for number in worker.held)
        if held:
            remedy = "Its worker's problem, above, says why. `inturn repair PARTITION` salvages a damaged journal."
            findings.append(
                fault("partitions", f"Held by a journal that cannot be used: partition {listed(held)}.", remedy)
            )
        if unresponsive := [number for number in unheard if number in claimed and number not in held]:
            remedy = "Try again in a few seconds. If it lasts, restart that worker, which declares the bindings again."
            findings.append(
                fault("partitions", f"The owner does not answer: partition {listed(unresponsive)}.", remedy)
            )
        for full in (each for each in answers.values() if each.full):
            longest = sorted(full.stuck, key=lambda each: -each.queued)[:3]
            keys = "".join(f' Key "{each.key}" has {each.queued:,} waiting: {each.reason}.' for each in longest)
            remedy = "Get those keys going (`inturn status KEY` says how), raise --memory, or add workers."
            message = f"Partition {full.partition} is full, so its backlog is not being read.{keys}"
            findings.append(fault("partitions", message, remedy))
        if short := [each.partition for each in answers.values() if each.short_of_memory]:
            message = f"Jobs wait to begin until their worker has memory for them: partition {listed(short)}."
            findings.append(warning("partitions", message, "If it lasts, raise --memory or add workers."))
        if any(each.paused for each in answers.values()):
            findings.append(warning("partitions", "The app is paused.", "`inturn resume --all` lets jobs begin."))
        return findings or [ok("partitions", "Each has an owner, and room.")]

    async def _placement(self) -> list[Finding]:
        remedy = "Start such a worker, or cancel the jobs with `inturn cancel --job`."
        findings = [
            fault("placement", f'Job "{each.job}" waits on {each.keys:,} of its keys: {each.reason}.', remedy)
            for each in all_unplaced(self._answers)[:10]
        ]
        if not (findings or self._all_owned):
            return [not_checked("placement", "Only a partition's owner knows whether a job lacks a worker.")]
        return findings or [ok("placement", "No job lacks a worker that can run it.")]

    async def _jobs(self) -> list[Finding]:
        if count := sum(each.diverged for each in self._answers):
            keys = sorted(f'"{key.key}"' for each in self._answers for key in each.stuck if key.diverged)[:5]
            more = f" and {count - len(keys):,} more" if count > len(keys) else ""
            return [fault("jobs", f"A job has diverged, and holds its key: {listed(keys)}{more}.", _DIVERGED_REMEDY)]
        if not self._all_owned:
            return [not_checked("jobs", "Only a partition's owner knows whether a job has diverged.")]
        return [ok("jobs", "None has diverged.")]

    async def _subscriptions(self) -> list[Finding]:
        return await check_subscriptions(self._admin, self._management, self._names, self._workers)

    async def _rings(self) -> list[Finding]:
        return [
            await check_ring(self._admin, self._client, exchange, self._partitions, owned=self._all_owned)
            for exchange in (self._names.jobs, self._names.control)
        ]

    async def _clocks(self) -> list[Finding]:
        asked, answered = self._roll_call
        leads = {f"worker {each.worker}": (each.clock - answered, each.clock - asked) for each in self._workers}
        leads["this machine"] = 0, 0
        try:
            told, doubt = await self._api.clock()
        except ManagementError as error:
            return [judge_clocks(leads), not_checked("clocks", f"The broker's clock: {error}", _SET_MANAGEMENT_URL)]
        lead = told - self._client.clock()
        return [judge_clocks(leads | {"the broker": (lead - doubt, lead + doubt)})]


def judge_version(version: str, replicas: int) -> Finding:
    """`replicas` is 0 if it is not known."""
    number = version_number(version)
    if number < OLDEST:
        return fault("version", f"RabbitMQ {version} is too old.", "Upgrade it to 4.0 or later, best to 4.3.")
    if number < SAFE_RESTART:
        message = f"After a crash, RabbitMQ {version} can fail its first start. The second works."
        return warning("version", message, "Upgrade to 4.0.7 or later, or to 4.2.6 or later in a cluster.")
    if number < OLDEST_FOR_CLUSTERS and replicas != 1:
        message = f"In a cluster, RabbitMQ {version} can redeliver out of order after a leader change."
        return warning("version", message, f"Upgrade to 4.2.6 or later{'' if replicas else ', if this is a cluster'}.")
    return ok("version", f"RabbitMQ {version}.")


def judge_clocks(leads: dict[str, tuple[int, int]]) -> Finding:
    """For each clock, the least and the most by which it may be ahead of this machine's. Only certain skew counts."""
    ahead, behind = max(leads, key=lambda name: leads[name][0]), min(leads, key=lambda name: leads[name][1])
    skew = leads[ahead][0] - leads[behind][1]
    if skew <= SKEW_WARNING_MS:
        return ok("clocks", f"No skew between {listed(list(leads), 3)}.")
    message = f"The clock of {ahead} is at least {skew / 1000:.1f} s ahead of that of {behind}."
    remedy = "Keep every machine in time with NTP. Delays, schedules and expiry are off by that much."
    return (fault if skew > SKEW_FAULT_MS else warning)("clocks", message, remedy)
