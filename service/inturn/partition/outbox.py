"""Publishing what a partition owes, until the broker has it."""

import asyncio
from collections.abc import Callable
from functools import partial

from inturn.broker import BrokerError, Channel, Link, Verdict
from inturn.partition.site import Site
from inturn.wire.envelope import Message, Outgoing
from inturn.wire.stored import PROPERTIES
from inturn_topology import KEY_HEADER, Names, partition_of

_RETRY_SECONDS = 1.0


class Audience:
    """Whether anyone is bound to the outcomes of each kind, judged by whether the last one was routed.

    An outcome costs as much to publish as its job did to run. So while nobody listens only the first
    few of each second go out, which is enough to notice a new listener.
    """

    SAMPLES_PER_SECOND = 20

    def __init__(self) -> None:
        self._unheard: dict[str, tuple[int, int]] = {}

    def announces(self, topic: str, now: int) -> bool:
        if topic not in self._unheard:
            return True
        since, sent = self._unheard[topic]
        if not 0 <= now - since < 1000:
            since, sent = now, 0
        elif sent >= self.SAMPLES_PER_SECOND:
            return False
        self._unheard[topic] = since, sent + 1
        return True

    def note(self, topic: str, heard: bool) -> None:
        if heard:
            self._unheard.pop(topic, None)
        elif len(self._unheard) < 10_000:
            self._unheard.setdefault(topic, (0, 0))


class Outbox:
    def __init__(self, site: Site, number: int, on_confirmed: Callable[[], None]) -> None:
        self.confirmed: list[int] = []
        self.unconfirmed = 0
        self._site = site
        self._number = number
        self._on_confirmed = on_confirmed
        self._channel: Channel | None = None

    async def open(self, link: Link, on_lost: Callable[[BrokerError], None]) -> None:
        self._channel = await link.channel(on_lost, confirms=True)

    def send(self, serial: int | None, outgoing: Outgoing) -> None:
        self.unconfirmed += 1
        self._publish(serial, outgoing)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None

    def _publish(self, serial: int | None, outgoing: Outgoing) -> None:
        if self._channel:
            message = address(outgoing, self._site.names, self._site.partitions, self._number)
            self._channel.publish(message, partial(self._settle, serial, outgoing))

    def _settle(self, serial: int | None, outgoing: Outgoing, verdict: Verdict) -> None:
        if outgoing.to == "outcomes":
            self._site.audience.note(outgoing.key, verdict is not Verdict.UNROUTABLE)
        # A reply queue may have gone with its client, and outcomes need no listener. Nor may somebody
        # else's full queue hold the partition up.
        if verdict is Verdict.CONFIRMED or outgoing.to in ("reply", "outcomes"):
            self.unconfirmed -= 1
            if serial is not None:
                self.confirmed.append(serial)
            self._on_confirmed()
            return
        if verdict is Verdict.UNROUTABLE:
            self._site.alert(
                "queue_missing",
                f"A {outgoing.to} queue is missing or unbound. It is being declared again, and new messages "
                "for it are kept until then; what it held is lost.",
            )
            self._site.repair()
        else:
            self._site.alert(
                "publish_rejected",
                f"A {outgoing.to} queue rejects messages, which are kept and tried again. Run `inturn doctor`.",
            )
        asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._publish, serial, outgoing)


def address(outgoing: Outgoing, names: Names, partitions: int, own_partition: int) -> Message:
    to, key, body, properties = outgoing.to, outgoing.key, outgoing.body, PROPERTIES.read(outgoing.properties)
    match to:
        case "reply":
            return Message("", key, body, properties)
        case "dead":
            return Message(names.dead, key, body, properties)
        case "outcomes":
            return Message(names.outcomes, key, body, properties)
        case "delay":
            return Message(names.rung(outgoing.rung), key, body, properties)
    # Straight to the queue, so that it arrives even if the ring is disturbed. No key means "to myself".
    partition = partition_of(key, partitions) if key else own_partition
    queue = names.jobs_queue(partition) if to == "jobs" else names.control_queue(partition)
    return Message("", queue, body, properties._replace(headers={**properties.headers, KEY_HEADER: key}))
