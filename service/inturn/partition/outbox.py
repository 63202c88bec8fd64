"""Publishing what a partition owes, until the broker has it."""

import asyncio
from collections.abc import Callable
from functools import partial

from inturn.broker import BrokerError, Channel, Link, PublishResult
from inturn.partition.archive_feed import ArchiveFeed
from inturn.partition.context import PartitionContext
from inturn.partition.outcome_feed import OutcomeFeed
from inturn.partition.priorities import PriorityCheck
from inturn.partition.sizes import OnResult, SizedSender
from inturn.wire.envelope import Message, Outgoing
from inturn.wire.stored import PROPERTIES
from inturn_topology import KEY_HEADER, Names, partition_of

_RETRY_SECONDS = 1.0


class Outbox:
    def __init__(
        self, context: PartitionContext, number: int, priorities: PriorityCheck, on_confirmed: Callable[[], None]
    ) -> None:
        self.confirmed: list[int] = []
        self._unconfirmed = 0
        self._context = context
        self._number = number
        self._priorities = priorities
        self._on_confirmed = on_confirmed
        self._channel: Channel | None = None
        # A queue with no leader rejects a channel's first message, yet may take its second. So the first job for
        # each partition travels alone, and the rest wait here until it is confirmed.
        self._held: dict[int, list[tuple[int | None, Outgoing]]] = {}
        self._proven: set[int] = set()
        self._sender: SizedSender | None = None
        self._archive = ArchiveFeed(context, self._publish_records, self._settled_aside)
        self.outcomes = OutcomeFeed(context.sampler, self._write, self._settled_aside)

    @property
    def is_idle(self) -> bool:
        return not self._unconfirmed and self.outcomes.is_idle

    async def open(self, link: Link, on_lost: Callable[[BrokerError], None]) -> Channel:
        self._channel = await link.channel(on_lost, confirms=True)
        self._sender = SizedSender(link, self._channel, self._context.names.workers, on_lost)
        return self._channel

    def send(self, seqno: int | None, outgoing: Outgoing) -> None:
        if outgoing.to == "history" and seqno is not None:
            # A handover does not wait for these. The next owner sends them again.
            self._archive.add(seqno, outgoing.body)
            return
        if outgoing.to == "outcome_bundle" and seqno is not None:
            self.outcomes.add(seqno, outgoing)
            return
        self._unconfirmed += 1
        if outgoing.to == "jobs" and (target := self._target_of(outgoing)) not in self._proven:
            if target in self._held:
                self._held[target].append((seqno, outgoing))
                return
            self._held[target] = []
        self._publish(seqno, outgoing)

    def close(self) -> None:
        self.outcomes.close()
        if self._channel:
            self._channel.close()
        if self._sender:
            self._sender.close()
        self._channel = self._sender = None

    def _publish_records(self, message: Message, on_result: OnResult) -> None:
        if self._sender:
            self._sender.publish(message, on_result)

    def _settled_aside(self, seqnos: list[int]) -> None:
        self.confirmed += seqnos
        self._on_confirmed()

    def _target_of(self, outgoing: Outgoing) -> int:
        return partition_of(outgoing.key, self._context.partitions) if outgoing.key else self._number

    def _release(self, target: int) -> None:
        self._proven.add(target)
        for seqno, outgoing in self._held.pop(target, ()):
            self._publish(seqno, outgoing)

    def _publish(self, seqno: int | None, outgoing: Outgoing) -> None:
        self._write(outgoing, partial(self._settle, seqno, outgoing))

    def _write(self, outgoing: Outgoing, on_result: OnResult) -> None:
        if self._sender:
            message = address(outgoing, self._context.names, self._context.partitions, self._number)
            if outgoing.to == "jobs" and not outgoing.key:
                # A probe shows that the backlog has been read, so it must not overtake any of it.
                message = message._replace(priority=self._priorities.latest)
            self._sender.publish(message, on_result)

    def _settle(self, seqno: int | None, outgoing: Outgoing, result: PublishResult) -> None:
        # A reply queue may have gone with its client, and outcomes, which format 1 kept one by one, need no listener.
        # Nor may somebody else's full queue hold the partition up.
        if result is PublishResult.CONFIRMED or outgoing.to in ("reply", "outcomes"):
            self._unconfirmed -= 1
            if seqno is not None:
                self.confirmed.append(seqno)
            if self._held and outgoing.to == "jobs":
                self._release(self._target_of(outgoing))
            self._on_confirmed()
            return
        if result is PublishResult.UNROUTABLE:
            self._context.alert(
                "queue_missing",
                f"A {outgoing.to} queue is missing or unbound. It is being declared again, and new messages "
                "for it are kept until then; what it held is lost.",
            )
            self._context.repair()
        else:
            self._context.alert(
                "publish_rejected",
                f"A {outgoing.to} queue rejects messages, which are kept and tried again. Run `inturn doctor`.",
            )
        asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._publish, seqno, outgoing)


def address(outgoing: Outgoing, names: Names, partitions: int, own_partition: int) -> Message:
    to, key, body, properties = outgoing.to, outgoing.key, outgoing.body, PROPERTIES.read(outgoing.properties)
    match to:
        case "reply":
            return Message("", key, body, properties)
        case "dead":
            return Message(names.dead, key, body, properties)
        case "outcomes":
            return Message(names.outcomes, key, body, properties)
        case "history":
            return Message("", names.history, body, properties)
        case "delay":
            return Message(names.delay_queue(outgoing.delay_seconds), key, body, properties)
    # Straight to the queue, so that it arrives even if the ring is disturbed. No key means "to myself".
    partition = partition_of(key, partitions) if key else own_partition
    queue = names.jobs_queue(partition) if to == "jobs" else names.control_queue(partition)
    return Message("", queue, body, properties._replace(headers={**properties.headers, KEY_HEADER: key}))
