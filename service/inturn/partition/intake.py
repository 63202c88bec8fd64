"""Reading a partition's two inboxes into its machine, as far as there is room and time."""

from collections.abc import Callable
from itertools import chain

from inturn.broker import BrokerError, Channel, Link
from inturn.machine import Machine, Submit, read_event, refusal, refused
from inturn.partition.buffer import Buffered
from inturn.partition.context import PartitionContext
from inturn.partition.pace import ReadPace
from inturn.partition.priorities import PriorityCheck
from inturn.partition.routing import RoutingCheck, forwarded
from inturn.wire.envelope import Delivery, Target

# This is part of the protocol, and must never be lowered. A successor with a smaller window than its
# predecessor's gets the returned messages out of order.
PREFETCH = 500
_SCANS_PER_PASS = 500_000
# Jobs are read about this much at a time, between looks at the clock and at whether there is room for more.
_READ_JOBS = 48
_READ_BYTES = 50_000
_LARGE_BODY = 1_024
# An ack costs the broker a write to its disk. So plain submits, whose ids make a second delivery harmless, share one:
# this many, or all that come between two sweeps.
_PLAIN_PER_ACK = 50


class Inbox:
    """One of the two queues. What is not taken stays unacked, and so holds the rest back in the broker."""

    def __init__(self, target: Target, context: PartitionContext, on_arrival: Callable[[], None]) -> None:
        self._buffer = context.buffer
        self._alert = context.alert
        self._queue = ""
        self._has_had_new = False
        self._large_bodies: dict[int, Buffered] = {}
        self.target = target
        self.delivered: list[Delivery] = []
        self.read_up_to = self._committed = self._acked = 0
        self.latest_not_plain = 0
        """The tag of the last message whose ack must not wait."""
        self._on_arrival = on_arrival
        self._channel: Channel | None = None

    async def open(self, link: Link, queue: str, consumer: str, on_lost: Callable[[BrokerError], None]) -> None:
        self._queue, self._channel = queue, await link.channel(on_lost)
        await self._channel.consume(queue, self._receive, name=consumer, prefetch=PREFETCH)

    @property
    def has_uncommitted(self) -> bool:
        return self.read_up_to > self._committed

    def take(self, most: int) -> list[Delivery]:
        taken, size = self.delivered[:most], 0
        for count, delivery in enumerate(taken if self._large_bodies else (), 1):
            if body := self._large_bodies.pop(delivery.tag, None):
                delivery.body = body.read()
                if (size := size + body.size) > _READ_BYTES:
                    taken = taken[:count]
                    break
        if taken:
            del self.delivered[: len(taken)]
            self.read_up_to = taken[-1].tag
        return taken

    def committed_up_to(self, tag: int) -> None:
        self._committed = tag
        if self.latest_not_plain > self._acked or tag - self._acked >= _PLAIN_PER_ACK:
            self.ack_committed()

    def ack_committed(self) -> None:
        if self._channel and self._committed > self._acked:
            self._acked = self._committed
            self._channel.ack(self._acked, multiple=True)

    def close(self) -> None:
        self.ack_committed()
        self._large_bodies.clear()
        if self._channel:
            self._channel.close()

    def _receive(self, deliveries: list[Delivery]) -> None:
        # The prefetch window counts messages, not bytes.
        for delivery in [each for each in deliveries if len(each.body) > _LARGE_BODY]:
            self._large_bodies[delivery.tag], delivery.body = self._buffer.put(delivery.body), b""
        self._check_order(deliveries)
        self.delivered += deliveries
        self._on_arrival()

    def _check_order(self, deliveries: list[Delivery]) -> None:
        """What a consumer gave back comes before anything new, unless the broker held it back."""
        for delivery in deliveries:
            if not delivery.redelivered:
                self._has_had_new = True
            elif self._has_had_new:
                self._alert(
                    "inbox_reordered",
                    f'"{self._queue}" delivered a message again behind newer ones, so its key\'s jobs may have changed '
                    "places. Remove delayed-retry-type from the queue's policy, and look for a foreign consumer.",
                )
                return


class Intake:
    def __init__(
        self, context: PartitionContext, machine: Machine, number: int, on_arrival: Callable[[], None]
    ) -> None:
        self.jobs, self.control = Inbox("jobs", context, on_arrival), Inbox("control", context, on_arrival)
        self.priorities = PriorityCheck(context.alert)
        self._context = context
        self._machine = machine
        self._number = number
        self._routing = RoutingCheck(number, context.partitions)
        self.pace = ReadPace(context.starts)
        self.is_paced = self._awaits_budget = False

    async def open(self, link: Link, consumer: str, on_lost: Callable[[BrokerError], None]) -> None:
        await self.control.open(link, self._context.names.control_queue(self._number), consumer, on_lost)
        await self.jobs.open(link, self._context.names.jobs_queue(self._number), consumer, on_lost)

    @property
    def has_uncommitted(self) -> bool:
        return self.jobs.has_uncommitted or self.control.has_uncommitted

    @property
    def has_more(self) -> bool:
        """Whether there is more to read now, and the read budget will not call for it."""
        return bool(self._unread(self.control)) or (not (self._awaits_budget or self.is_paced) and self._wants_jobs())

    def read(self, read_later: Callable[[], None], now: int) -> None:
        machine = self._machine
        machine.unread, self._awaits_budget, self.is_paced = self._unread(self.jobs), False, False
        if self._unread(self.control):
            # A question about a key looks through every delayed job, so with many of those only a few are read.
            self._read(self.control, 1 + _SCANS_PER_PASS // (1 + machine.delayed_count), now)
        while self._wants_jobs():
            if machine.is_near_overflow and self.pace.should_wait(now):
                self.is_paced = True
                break
            if not self._context.read_budget.allow(read_later):
                self._awaits_budget = True
                break
            self.pace.count_reads(min(_READ_JOBS, len(self.jobs.delivered)), now)
            self._read(self.jobs, _READ_JOBS, now)
        machine.unread = self._unread(self.jobs)

    def report_trouble(self) -> None:
        machine, context, number = self._machine, self._context, self._number
        if machine.unread and machine.is_full:
            longest = machine.longest_lane()
            cause = 'Key "{key}" has {queued:,} jobs waiting: {reason}.'.format(**longest) if longest else ""
            context.alert(
                f"partition_full:{number}",
                f"Partition {number} holds all that this worker's memory allows, so the rest wait unread. "
                f"Give it more with --memory, or add workers. {cause}",
            )
        elif not machine.unread and (lost := machine.lost_body(context.clock())):
            context.alert(
                f"delayed_job_missing:{number}",
                f'Delayed job "{lost[1]}" of key "{lost[0]}" is long overdue, and holds up that key\'s later '
                "delayed jobs. If a delay queue was deleted or purged, cancel it or submit it again with replace.",
            )

    def _unread(self, inbox: Inbox) -> int:
        return self._machine.resize_backlog_length(inbox.target) + len(inbox.delivered)

    def _wants_jobs(self) -> bool:
        return self._unread(self.jobs) > 0 and self._machine.wants_jobs

    def _read(self, inbox: Inbox, most: int, now: int) -> None:
        if self._machine.resize_backlog_length(inbox.target):
            self._machine.read_resize_backlog(inbox.target, now)
            return
        number, routing, handle = self._number, self._routing, self._machine.handle
        is_public = inbox is self.jobs
        for delivery in (taken := inbox.take(most)):
            event = read_event(delivery, now)
            is_published = is_public and delivery.is_routed
            if is_published and (why := refusal(event, delivery)) and not self._machine.has_old_backlog:
                event = refused(delivery, why, event.job.id if type(event) is Submit else None)
            if not (is_public and type(event) is Submit and event.is_plain):
                inbox.latest_not_plain = delivery.tag
            # Where keys come in a header, the routing keys that follow are only the queue's name.
            if routing.placed.get(event.key) != number and routing.is_misrouted(
                event, chain(taken, inbox.delivered) if event.key == delivery.key else ()
            ):
                self._forward(event.key, delivery, inbox)
            else:
                handle(event, now)
        if inbox is self.jobs:
            self.priorities.see(taken)

    def _forward(self, key: str, delivery: Delivery, inbox: Inbox) -> None:
        context = self._context
        self._machine.forward(forwarded(key, delivery, inbox.target))
        if self._routing.was_sent_early(key):
            return
        context.alert(
            "ring_disturbed",
            f'"{context.names.app}.{inbox.target}" routes keys to the wrong queues, so they are forwarded. '
            f"To mend it, stop the workers and run `inturn resize --app {context.names.app} {context.partitions}`.",
        )
