"""Whether the hash exchanges route as `partitions_of` does. RabbitMQ shows no ring, so messages have to try it."""

import asyncio

from inturn.admin.checks import rebuild_rings
from inturn.admin.findings import Finding, fault, listed, not_checked, ok
from inturn.broker import NotFound, PublishResult
from inturn.broker.admin import BrokerAdmin
from inturn.client import Client
from inturn.wire.envelope import JSON, Message, Properties
from inturn_topology import partitions_of
from inturn_topology.ring import probe_keys

_ANSWER_SECONDS = 5.0
# Whichever partition gets it answers with its number.
_QUESTION = {"op": "place"}


async def check_ring(admin: BrokerAdmin, client: Client, exchange: str, partitions: int, *, owned: bool) -> Finding:
    """With every partition `owned` their owners say where the probes land, and otherwise the queues' lengths."""
    names = client.names
    queues = [(names.jobs_queue if exchange == names.jobs else names.control_queue)(n) for n in range(partitions)]
    # One more than there are places, which is the one that a foreign queue would take.
    homes = partitions_of(probe_keys(partitions + 1), partitions)
    if owned:
        arrivals = await asyncio.gather(*(_ask(client, exchange, key, home) for key, home in homes.items()))
    else:
        arrivals = [await _measure_arrival(admin, exchange, key, queues[home]) for key, home in homes.items()]
    outcomes = list(zip(homes.values(), arrivals, strict=True))
    if misrouted := sorted({home for home, arrived in outcomes if arrived is False}):
        message = f'"{exchange}" does not route the keys of partition {listed(misrouted)} there.'
        return fault("ring", message, rebuild_rings(names, partitions))
    if silent := sorted({home for home, arrived in outcomes if arrived is None}):
        why = f'What was sent through "{exchange}" to partition {listed(silent)} was not seen to arrive.'
        return not_checked(
            "ring", why, "It may be behind a backlog. If there is none, look at the exchange's bindings."
        )
    return ok("ring", f'"{exchange}" routes every key to its partition.')


async def _ask(client: Client, exchange: str, key: str, home: int) -> bool | None:
    try:
        request = await client.transport.gather(exchange, key, _QUESTION, bool, _ANSWER_SECONDS)
    except NotFound:
        return False
    return request.replies[0]["partition"] == home if request.replies else None


async def _measure_arrival(admin: BrokerAdmin, exchange: str, key: str, queue: str) -> bool | None:
    before = (await admin.depths([queue])).get(queue)
    if before is None or before.consumers:
        return None
    (result,) = await admin.publish([Message(exchange, key, b'{"op":"stats"}', Properties(JSON))])
    after = (await admin.depths([queue])).get(queue)
    if result is PublishResult.REJECTED or after is None or after.consumers:
        return None
    return after.ready > before.ready
