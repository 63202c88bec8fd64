"""Reading a partition's two inboxes into its machine, as far as there is room and time."""

from collections.abc import Callable, Iterable
from itertools import chain

from inturn.broker import BrokerError, Link
from inturn.machine import Machine
from inturn.machine.events import Event, read_event
from inturn.partition.inbox import Inbox
from inturn.partition.site import Site
from inturn.partition.strays import Strays, forwarded
from inturn.partition.turns import Reader
from inturn.wire.envelope import Delivery

# With this much work at hand the backlog is better off in the broker.
_ENOUGH_JOBS = 1_000
_SCANS_PER_PASS = 500_000
# Jobs are read about this much at a time, between looks at the clock and at whether there is room for more.
_SIP = 48
_SIP_BYTES = 50_000


class Intake:
    def __init__(self, site: Site, machine: Machine, number: int, on_arrival: Callable[[], None]) -> None:
        self.jobs = Inbox("jobs", machine.state.carried, on_arrival)
        self.control = Inbox("control", machine.state.carried, on_arrival)
        self._site = site
        self._machine = machine
        self._number = number
        self._strays = Strays(number, site.partitions)
        self._is_in_line = False

    async def open(self, link: Link, consumer: str, on_lost: Callable[[BrokerError], None]) -> None:
        await self.control.open(link, self._site.names.control_queue(self._number), consumer, on_lost)
        await self.jobs.open(link, self._site.names.jobs_queue(self._number), consumer, on_lost)

    @property
    def owes_an_ack(self) -> bool:
        return self.jobs.owes_an_ack or self.control.owes_an_ack

    @property
    def has_more(self) -> bool:
        """Whether there is more to read now, with no turn coming for it."""
        return bool(self.control.unread) or (not self._is_in_line and self._wants_jobs())

    def read(self, reader: Reader, now: int) -> None:
        machine = self._machine
        machine.unread, self._is_in_line = self.jobs.unread, False
        if self.control.unread:
            # A question about a key looks through every delayed job, so with many of those only a few are read.
            self._read(self.control, 1 + _SCANS_PER_PASS // (1 + len(machine.state.delays.stubs)), now)
        while self._wants_jobs():
            if not self._site.turns.allow(reader):
                self._is_in_line = True
                break
            self._read(self.jobs, self._sip(), now)
        machine.unread = self.jobs.unread

    def report_trouble(self) -> None:
        machine, site, number = self._machine, self._site, self._number
        if self.jobs.unread and machine.is_full:
            longest = machine.longest_lane()
            cause = 'Key "{key}" has {queued:,} jobs waiting: {reason}.'.format(**longest) if longest else ""
            site.alert(
                f"partition_full:{number}",
                f"Partition {number} holds all the jobs it may, so the rest wait in the broker. {cause}",
            )
        elif not self.jobs.unread and (lost := machine.lost_body(site.clock())):
            site.alert(
                f"delayed_job_missing:{number}",
                f'Delayed job "{lost[1]}" of key "{lost[0]}" is long overdue, and holds up that key\'s later '
                "delayed jobs. If a delay queue was deleted or purged, cancel it or submit it again with replace.",
            )

    def _wants_jobs(self) -> bool:
        machine = self._machine
        if not self.jobs.unread or len(machine.order.ready) >= _ENOUGH_JOBS or machine.is_full:
            return False
        return self._site.slots.free > 0 or machine.state.lanes.count < _ENOUGH_JOBS

    def _sip(self) -> int:
        size = self.jobs.size_of_next(_SIP)
        return _SIP if size <= _SIP_BYTES else 1 + _SIP * _SIP_BYTES // size

    def _read(self, inbox: Inbox, most: int, now: int) -> None:
        number, homes, handle = self._number, self._strays.homes, self._machine.handle
        for delivery in (taken := inbox.take(most)):
            event = read_event(delivery, now)
            if homes.get(event.key) != number and self._is_stray(event, delivery, chain(taken, inbox.delivered)):
                self._forward(event.key, delivery, inbox)
            else:
                handle(event, now)

    def _is_stray(self, event: Event, delivery: Delivery, upcoming: Iterable[Delivery]) -> bool:
        # Where keys come in a header, the routing keys that follow are only the queue's name.
        return self._strays.is_stray(event, upcoming if event.key == delivery.key else ())

    def _forward(self, key: str, delivery: Delivery, inbox: Inbox) -> None:
        site = self._site
        self._machine.effects.send(forwarded(key, delivery, inbox.target))
        site.alert(
            "ring_disturbed",
            f'"{site.names.app}.{inbox.target}" routes keys to the wrong queues, so they are forwarded. '
            f"To mend it, stop the workers and run `inturn resize --app {site.names.app} {site.partitions}`.",
        )
