"""Which other workers are alive, from the beats that they all send each other."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from inturn.broker import BrokerError, Channel, Link, Verdict
from inturn.wire.envelope import JSON, Delivery, Message, Properties
from inturn.wire.internal import Notice, write_internal
from inturn.wire.presence import EVERYONE, Beat, WorkerStatus
from inturn.wire.submission import new_id
from inturn_topology import Names

BEAT_SECONDS = 0.4
# Counted in this worker's own beats that came back, so a broker that passes none makes nobody look dead.
MISSED_BEATS = 4
_JOB_NAMES_EVERY = 25
_LATE_SECONDS = 1.1 * BEAT_SECONDS
_PING = b'{"op":"ping"}'


@dataclass(slots=True)
class _Peer:
    owned: list[int]
    leaving: bool
    heard: int
    heard_at: float
    jobs: frozenset[str] | None = None


class Fleet:
    def __init__(
        self,
        names: Names,
        worker: str,
        jobs: list[str],
        on_change: Callable[[], None],
        on_notice: Callable[[Notice], None],
        status: Callable[[], WorkerStatus],
    ) -> None:
        self._names = names
        self._worker = worker
        self._jobs = jobs
        self._on_change = on_change
        self._on_notice = on_notice
        self._status = status
        self._channel: Channel | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._peers: dict[str, _Peer] = {}
        self._owned: list[int] = []
        self._leaving = False
        self._beats = self._echoes = 0

    @property
    def has_listened(self) -> bool:
        """Whether the others have had a moment to answer this worker's first beat."""
        return self._echoes > 0

    @property
    def members(self) -> list[str]:
        return sorted([self._worker, *self._peers])

    def ownership(self) -> dict[str, list[int]]:
        return {name: peer.owned for name, peer in self._peers.items() if not peer.leaving}

    def may_know(self, job: str) -> bool:
        """False only when it is certain that no other worker knows this job."""
        return self._echoes <= MISSED_BEATS or any(
            peer.jobs is None or job in peer.jobs for peer in self._peers.values()
        )

    async def join(self, link: Link, on_lost: Callable[[BrokerError], None]) -> None:
        self._peers, self._beats, self._echoes = {}, 0, 0
        self._channel = channel = await link.channel(on_lost, confirms=True)
        queue, exchange = f"{self._names.workers}.{self._worker}.{new_id()[:6]}", self._names.workers
        await channel.private_queue(queue, [(exchange, EVERYONE), (exchange, self._worker)])
        await channel.consume(queue, self._receive, name=f"inturn worker {self._worker}", prefetch=None)
        self._announce(with_jobs=True, joining=True)
        self._timer = asyncio.get_running_loop().call_later(BEAT_SECONDS / 4, self._beat)

    def part(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._channel:
            self._channel.close()
        self._channel = self._timer = None

    def update(self, owned: list[int], leaving: bool) -> None:
        if (owned, leaving) != (self._owned, self._leaving):
            self._owned, self._leaving = owned, leaving
            self._announce()

    def notify(self, worker: str, notice: Notice) -> None:
        self._publish(Message(self._names.workers, worker, write_internal(notice), Properties(JSON)))

    def _beat(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(BEAT_SECONDS, self._beat)
        # One timed beat at a time: several that a stall let through together would count as time passing.
        if self._beats == self._echoes:
            self._beats += 1
            self._announce(with_jobs=self._beats % _JOB_NAMES_EVERY == 0, timed=True)
            self._ping_the_late()

    def _ping_the_late(self) -> None:
        """A killed worker's queue goes with its connection, which the broker tells sooner than missed beats do."""
        late = asyncio.get_running_loop().time() - _LATE_SECONDS
        for name, peer in self._peers.items():
            if self._channel and peer.heard_at < late:
                self._channel.publish(Message(self._names.workers, name, _PING), partial(self._pinged, name, peer))

    def _pinged(self, name: str, peer: _Peer, verdict: Verdict) -> None:
        if verdict is Verdict.UNROUTABLE and self._peers.get(name) is peer:
            del self._peers[name]
            self._on_change()

    def _announce(self, *, with_jobs: bool = False, timed: bool = False, joining: bool = False) -> None:
        jobs = self._jobs if with_jobs else None
        beat = Beat(
            worker=self._worker,
            owned=self._owned,
            leaving=self._leaving,
            jobs=jobs,
            timed=timed,
            joining=joining,
        )
        self._publish(Message(self._names.workers, EVERYONE, beat.model_dump_json().encode(), Properties(JSON)))

    def _publish(self, message: Message) -> None:
        if self._channel:
            self._channel.publish(message)

    def _receive(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            try:
                self._take(orjson.loads(delivery.body), delivery.properties)
            except (ValueError, TypeError, KeyError):
                continue

    def _take(self, fields: dict[str, Any], properties: Properties) -> None:
        match fields["op"]:
            case "beat":
                self._hear(Beat.model_validate(fields))
            case "notice":
                self._on_notice(Notice(**fields))
            case "roll_call" if properties.reply_to:
                answer = Properties(JSON, properties.correlation_id)
                self._publish(Message("", properties.reply_to, self._status().model_dump_json().encode(), answer))

    def _hear(self, beat: Beat) -> None:
        if beat.worker == self._worker:
            if beat.timed and self._echoes < self._beats:
                self._echoes += 1
                self._peers = {n: p for n, p in self._peers.items() if self._echoes - p.heard <= MISSED_BEATS}
                self._on_change()
            return
        known = self._peers.get(beat.worker)
        jobs = frozenset(beat.jobs) if beat.jobs is not None else known.jobs if known else None
        self._peers[beat.worker] = _Peer(
            beat.owned, beat.leaving, self._echoes, asyncio.get_running_loop().time(), jobs
        )
        if known is None or beat.joining:
            self._announce(with_jobs=True)
        if known is None or (known.owned, known.leaving) != (beat.owned, beat.leaving):
            self._on_change()
