"""The broker in memory, with a seeded network in front of it and the faults that RabbitMQ is known to have."""

import asyncio
from collections import Counter, deque
from functools import partial

from inturn.broker import BrokerUnavailable, PublishResult
from inturn.testing.links import MemoryChannel, MemoryLink
from inturn.testing.queues import MemoryBroker, Queue


class Pipe:
    """One direction of one channel. It keeps its own order, and none with any other pipe."""

    def __init__(self, network, arrive):
        self._network, self._world, self._arrive = network, network.world, arrive
        self._latency = network.latency * network.random.choice((0.2, 1, 1, 5))
        self._in_flight = deque()
        self._stalled_until = 0
        self._open = True

    def send(self, action):
        if self._open:
            self._in_flight.append(action)
            if len(self._in_flight) == 1:
                self._world.after(self._latency * self._network.random.random(), self._flow)

    def stall(self, seconds):
        self._stalled_until = max(self._stalled_until, self._world.micros + round(seconds * 1e6))

    def cut(self, *, keep=0):
        """Take nothing more, and lose all but the first `keep` of what is on its way."""
        self._open = False
        while len(self._in_flight) > keep:
            self._in_flight.pop()

    def _flow(self):
        if self._world.micros < self._stalled_until:
            self._world.at(self._stalled_until, self._flow)
            return
        # Sometimes all at once and sometimes not, as with reads from a socket.
        for _ in range(self._network.random.randint(1, 8)):
            if self._in_flight:
                self._arrive(self._in_flight[0])
                self._in_flight.popleft()
        if self._in_flight:
            self._world.after(self._latency * self._network.random.random() / 4, self._flow)


class FaultyChannel(MemoryChannel):
    def __init__(self, link, on_lost, confirms):
        super().__init__(link, on_lost, confirms)
        self.up = Pipe(link.broker, lambda action: action())
        self.down = Pipe(link.broker, super().to_client)
        self._reached = set()
        for pipe, until in ((self.up, link.up_stalled_until), (self.down, link.down_stalled_until)):
            pipe.stall(until - link.broker.world.seconds)
            if link.is_cut:
                pipe.cut()

    @property
    def queue_name(self):
        return self.consumer.queue.name if self.consumer else ""

    def to_broker(self, action):
        self.up.send(action)

    def to_client(self, action):
        self.down.send(action)

    def ack(self, tag, *, multiple=False):
        if not self.link.loses_acks:
            super().ack(tag, multiple=multiple)

    def store(self, message):
        network = self.link.broker
        queues = network.route(message)
        if len(queues) == 1 and queues[0].arguments and queues[0] not in self._reached:
            # A quorum queue with no leader turns a channel's first message away, yet may take its second.
            if network.random.random() < network.rejections:
                return PublishResult.REJECTED
            self._reached.add(queues[0])
        return super().store(message)

    def depose(self, seconds):
        """The queue gives this consumer up and tells it nothing. Later it takes it back, last in line."""
        consumer = self.consumer
        if consumer and consumer in consumer.queue.consumers:
            consumer.queue.detach(consumer)
            self.link.broker.world.after(seconds, lambda: self.open_at_broker and consumer.queue.attach(consumer))


class FaultyLink(MemoryLink):
    channel_type = FaultyChannel
    is_cut = loses_acks = False
    up_stalled_until = down_stalled_until = 0

    async def size_limit(self, exchange, size):
        await asyncio.sleep(self.broker.latency)
        return self.broker.size_limit if size > (self.broker.size_limit or size) else None

    def stall(self, seconds, *, up=True, down=True):
        until = self.broker.world.seconds + seconds
        if up:
            self.up_stalled_until = max(self.up_stalled_until, until)
        if down:
            self.down_stalled_until = max(self.down_stalled_until, until)
        for channel in self.channels:
            for pipe in (channel.up,) * up + (channel.down,) * down:
                pipe.stall(seconds)

    def cut(self, *, client_learns=0.0, broker_learns=0.0, lands_after=None):
        """With `lands_after`, some of what was on its way still reaches the queues, that much later."""
        if self.is_cut:
            return
        self.is_cut = True
        network = self.broker
        network.links.remove(self)
        for channel in self.channels:
            channel.down.cut()
            channel.up.cut(keep=0 if lands_after is None else network.random.randint(0, 6))
            channel.up.stall(lands_after or 0)
        network.world.after(broker_learns, self.release)
        network.world.after(client_learns, lambda: self.process.dead or self.process.call_soon(self.lose))


class Journal(Queue):
    """With RabbitMQ 4.3's delayed retry, a message that is returned waits longer for each time that it has been."""

    def __init__(self, queue, world):
        super().__init__(queue.name, queue.arguments)
        self.delay = 0
        self._world = world
        self._returns = Counter()
        self._delayed = {}

    @property
    def messages(self):
        return [*(stored.message for stored in self._delayed.values()), *super().messages]

    def detach(self, consumer):
        if consumer in self.consumers and self.delay:
            by_delay = {}
            for stored in consumer.unacked.values():
                self._returns[stored.position] += 1
                self._delayed[stored.position] = stored._replace(redelivered=True)
                by_delay.setdefault(self.delay * min(self._returns[stored.position], 3), []).append(stored.position)
            consumer.unacked.clear()
            for seconds, positions in by_delay.items():
                self._world.after(seconds, partial(self._release, positions))
        super().detach(consumer)

    def give_back(self, consumer, tag):
        if self.delay and (stored := consumer.unacked.pop(tag, None)):
            self._delayed[stored.position] = stored._replace(redelivered=True)
            self._world.after(self.delay, partial(self._release, [stored.position]))
        super().give_back(consumer, tag)

    def _release(self, positions):
        self.ready = deque(sorted([*(self._delayed.pop(position) for position in positions), *self.ready]))
        self.dispatch()


class Network(MemoryBroker):
    def __init__(self, world, random):
        super().__init__(world)
        self.random = random
        self.latency = random.choice((0.002, 0.01, 0.03))
        self.rejections = random.choice((0, 0, 0.15))
        self.size_limit = random.choice((None, None, 100))
        self.links = []
        self._unreachable_until = {}
        self._down_until = self._alarm_until = 0

    def declare(self, names, partitions):
        super().declare(names, partitions)
        for name in map(names.journal, range(partitions)):
            if not isinstance(self.queues[name], Journal):
                self.queues[name] = Journal(self.queues[name], self.world)

    def delay_returns(self, seconds):
        for queue in self.queues.values():
            if isinstance(queue, Journal):
                queue.delay = seconds

    async def dial(self):
        process = asyncio.get_running_loop()
        await asyncio.sleep(self.latency)
        if self.world.seconds < max(self._down_until, self._unreachable_until.get(process, 0)):
            raise BrokerUnavailable("Cannot reach the broker.")
        link = FaultyLink(self, process)
        self.links.append(link)
        if self.world.seconds < self._alarm_until:
            self._block(link)
        return link

    def links_of(self, process):
        return [link for link in self.links if link.process is process]

    def shut_out(self, process, seconds):
        self._unreachable_until[process] = self.world.seconds + seconds

    def restart(self, seconds):
        self._down_until = max(self._down_until, self.world.seconds + seconds)
        for link in list(self.links):
            link.cut(client_learns=self.random.uniform(0, 0.05))

    def alarm(self, seconds):
        self._alarm_until = max(self._alarm_until, self.world.seconds + seconds)
        for link in self.links:
            self._block(link)
        self.world.after(seconds + 1e-5, self._clear_alarm)

    def dead_letter(self, message):
        for _ in range(self.random.choice((1, 1, 2))):
            self.world.after(self.random.choice((0.004, 0.004, 2, 9)), partial(self.publish, message))

    def _block(self, link):
        link.blocked = "low on memory"
        link.stall(self._alarm_until - self.world.seconds, down=False)

    def _clear_alarm(self):
        if self.world.seconds >= self._alarm_until:
            for link in self.links:
                link.blocked = None
