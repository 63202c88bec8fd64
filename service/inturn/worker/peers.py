"""Which other workers are alive, from the heartbeats that they all send each other."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import orjson
import structlog
from pydantic import TypeAdapter

from inturn.broker import BrokerError, Channel, Link, LinkLost, PublishResult
from inturn.machine import Member, Policy, Remote, Roster, read_remote, write_remote
from inturn.wire.envelope import JSON, Delivery, Message, Properties
from inturn.wire.internal import Notice, read_notice, write_internal
from inturn.wire.parts import Joiner, split
from inturn.wire.presence import EVERYONE, Heartbeat, Profile, WorkerStatus
from inturn.wire.submission import new_id
from inturn.worker.balance import Standing
from inturn_topology import Names
from inturn_topology.names import is_reserved

log = structlog.get_logger()

HEARTBEAT_SECONDS = 0.4
# Silence is counted in this worker's own heartbeats that came back, so a stalled broker makes nobody look dead.
MISSED_HEARTBEATS = 4
_JOB_NAMES_EVERY = 25
_LATE_SECONDS = 1.1 * HEARTBEAT_SECONDS
_PING = b'{"op":"ping"}'
_POLICIES = TypeAdapter(dict[str, Policy])


@dataclass(slots=True)
class _Peer:
    owned: list[int]
    leaving: bool
    heard: int
    """How many of this worker's own heartbeats had come back when the peer was last heard."""
    heard_at: float
    size: int | None
    member: Member | None
    """None until it has said what it can run."""


class Peers:
    def __init__(
        self,
        names: Names,
        worker: str,
        roster: Roster,
        size: int,
        on_change: Callable[[], None],
        on_notice: Callable[[Notice], None],
        on_remote: Callable[[Remote], None],
        status: Callable[[], WorkerStatus],
    ) -> None:
        self._names = names
        self._worker = worker
        self._roster = roster
        self._size = size
        policies = _POLICIES.dump_python(dict(roster.own.policies), mode="json", exclude_defaults=True)
        self._profile = Profile(tags=sorted(roster.own.tags), policies=policies)
        self._on_remote = on_remote
        self._on_change = on_change
        self._on_notice = on_notice
        self._status = status
        self._channel: Channel | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._peers: dict[str, _Peer] = {}
        self._owned: list[int] = []
        self._leaving = False
        self._joiner = Joiner()
        self._sent = self._returned = 0
        self._queue = ""
        self._is_pinging = False
        self._on_lost: Callable[[BrokerError], None]

    @property
    def has_listened(self) -> bool:
        """Whether the others have had a moment to answer this worker's first heartbeat."""
        return self._returned > 0

    @property
    def members(self) -> list[str]:
        return sorted([self._worker, *self._peers])

    def standings(self, owned: list[int]) -> dict[str, Standing]:
        others = {name: Standing(peer.owned, peer.size) for name, peer in self._peers.items() if not peer.leaving}
        return others | {self._worker: Standing(owned, self._size)}

    def may_know(self, job: str) -> bool:
        """False only when it is certain that no other worker knows this job."""
        return not self._roster.is_certain or any(job in each.names for each in self._roster.peers.values())

    def known_jobs(self) -> frozenset[str] | None:
        """The names that other workers know, or None while that is uncertain."""
        names = (each.names for each in self._roster.peers.values())
        return frozenset().union(*names) if self._roster.is_certain else None

    async def join(self, link: Link, on_lost: Callable[[BrokerError], None]) -> None:
        self._peers, self._sent, self._returned = {}, 0, 0
        self._update_roster()
        self._channel = channel = await link.channel(on_lost, confirms=True)
        queue, exchange = f"{self._names.workers}.{self._worker}.{new_id()[:6]}", self._names.workers
        self._queue, self._on_lost, self._is_pinging = queue, on_lost, False
        await channel.private_queue(queue, [(exchange, EVERYONE), (exchange, self._worker)])
        await channel.consume(queue, self._receive, name=f"inturn worker {self._worker}", prefetch=None)
        self._announce(with_jobs=True, joining=True)
        self._timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS / 4, self._heartbeat)

    def leave(self) -> None:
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

    def send(self, worker: str, message: Remote) -> None:
        self._publish(Message(self._names.workers, worker, write_remote(message), Properties(JSON)))

    def _update_roster(self) -> None:
        members = {name: peer.member for name, peer in self._peers.items() if peer.member}
        is_certain = self._returned > MISSED_HEARTBEATS and len(members) == len(self._peers)
        self._roster.update(members, is_certain=is_certain)

    def _heartbeat(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._heartbeat)
        # Only one timed heartbeat is under way, since several that arrive together would count as time passing.
        if self._sent == self._returned:
            self._sent += 1
            self._announce(with_jobs=self._sent % _JOB_NAMES_EVERY == 0, timed=True)
            self._ping_late_peers()
        elif self._channel and not self._is_pinging:
            # Straight to the queue, so that it also arrives when the queue has lost its bindings.
            self._is_pinging = True
            ping = orjson.dumps({"op": "own_ping", "after": self._sent})
            self._channel.publish(Message("", self._queue, ping), self._pinged_itself)

    def _pinged_itself(self, result: PublishResult) -> None:
        """A cluster that clears up late after a node's restart deletes that node's new queues, and tells nobody."""
        self._is_pinging = False
        if result is PublishResult.UNROUTABLE:
            self._join_again("was deleted")

    def _join_again(self, fault: str) -> None:
        problem = f"This worker's own queue {fault}, so the worker joins the others again."
        log.warning("worker_queue_lost", problem=problem)
        self._on_lost(LinkLost(problem))

    def _ping_late_peers(self) -> None:
        """A killed worker's queue goes with its connection, and a ping shows that sooner than its silence does."""
        late = asyncio.get_running_loop().time() - _LATE_SECONDS
        for name, peer in self._peers.items():
            if self._channel and peer.heard_at < late:
                self._channel.publish(Message(self._names.workers, name, _PING), partial(self._pinged, name, peer))

    def _pinged(self, name: str, peer: _Peer, result: PublishResult) -> None:
        if result is PublishResult.UNROUTABLE and self._peers.get(name) is peer:
            del self._peers[name]
            self._update_roster()
            self._on_change()

    def _announce(self, *, with_jobs: bool = False, timed: bool = False, joining: bool = False) -> None:
        jobs = list(self._profile.policies) if with_jobs else None
        heartbeat = Heartbeat(
            worker=self._worker,
            owned=self._owned,
            leaving=self._leaving,
            jobs=jobs,
            profile=self._profile if with_jobs else None,
            size=self._size,
            timed=timed,
            joining=joining,
        )
        self._publish(Message(self._names.workers, EVERYONE, heartbeat.model_dump_json().encode(), Properties(JSON)))

    def _publish(self, message: Message) -> None:
        if self._channel:
            for part in split(message):
                self._channel.publish(part)

    def _receive(self, deliveries: list[Delivery]) -> None:
        for delivery in filter(None, map(self._joiner.add, deliveries)):
            try:
                self._handle(orjson.loads(delivery.body), delivery.properties)
            except (ValueError, TypeError, KeyError):
                continue

    def _handle(self, fields: dict[str, Any], properties: Properties) -> None:
        match fields["op"]:
            case "beat":
                self._on_heartbeat(Heartbeat.model_validate(fields))
            case "own_ping" if fields["after"] == self._sent > self._returned:
                self._join_again("has lost a heartbeat")
            case "notice":
                self._on_notice(read_notice(fields))
            case "offer" | "take" | "give":
                self._on_remote(read_remote(fields))
            case "roll_call" if properties.reply_to and not is_reserved(properties.reply_to):
                answer = Properties(JSON, properties.correlation_id)
                self._publish(Message("", properties.reply_to, self._status().model_dump_json().encode(), answer))

    def _on_heartbeat(self, heartbeat: Heartbeat) -> None:
        if heartbeat.worker == self._worker:
            if heartbeat.timed and self._returned < self._sent:
                self._returned += 1
                self._peers = {n: p for n, p in self._peers.items() if self._returned - p.heard <= MISSED_HEARTBEATS}
                self._update_roster()
                self._on_change()
            return
        known = self._peers.get(heartbeat.worker)
        member = (known and known.member) or _member_of(heartbeat)
        if member and member.takes_runs and heartbeat.leaving:
            member = replace(member, takes_runs=False)
        now = asyncio.get_running_loop().time()
        self._peers[heartbeat.worker] = _Peer(
            heartbeat.owned, heartbeat.leaving, self._returned, now, heartbeat.size, member
        )
        is_new = known is None or known.member is not member
        if is_new:
            self._update_roster()
        if known is None or heartbeat.joining:
            self._announce(with_jobs=True)
        if is_new or known is None or (known.owned, known.leaving) != (heartbeat.owned, heartbeat.leaving):
            self._on_change()


def _member_of(heartbeat: Heartbeat) -> Member | None:
    if heartbeat.jobs is None:
        return None
    if (profile := heartbeat.profile) is None:
        return Member(frozenset(heartbeat.jobs), takes_runs=False)
    return Member(frozenset(heartbeat.jobs), frozenset(profile.tags), _POLICIES.validate_python(profile.policies))
