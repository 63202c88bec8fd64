"""The messages that carry delayed jobs' bodies through the delay queues.

A trip costs the broker about as much for many bodies as for one. So the small ones that leave for the same queue in one
commit share a message, a bundle. It comes back by the key of its first job.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson

from inturn.machine.effects import Effects
from inturn.machine.events import DELAYED_HEADER, SEAL_HEADER, BodyReturned
from inturn.wire.envelope import KIND_HEADER, Outgoing, Target
from inturn.wire.stored import write_job
from inturn_topology import partitions_of

# The broker and the owner both limit what is in flight by messages, not bytes.
_BUNDLE_BYTES = 32_000
# What a job takes in a bundle besides its texts.
_OVERHEAD = 200


@dataclass(slots=True)
class _Bundle:
    bodies: list[BodyReturned] = field(default_factory=list)
    size: int = 0


class DelayedBodies:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._unsent: dict[int, _Bundle] = {}

    def send(self, body: BodyReturned, ttl: int) -> None:
        job = body.job
        size = len(body.key) + len(job.id) + len(job.body) + len(job.trace or "") + len(job.steps or "") + _OVERHEAD
        if size > _BUNDLE_BYTES // 4:
            self._effects.send(_alone(body, ttl))
            return
        if ttl in self._unsent and self._unsent[ttl].size + size > _BUNDLE_BYTES:
            self._send_bundle(ttl)
        if (bundle := self._unsent.get(ttl)) is None:
            bundle = self._unsent[ttl] = _Bundle()
        bundle.bodies.append(body)
        bundle.size += size

    def forward(self, bodies: Sequence[BodyReturned], partition: int, partitions: int) -> None:
        """Pass on those that are not this partition's."""
        for number, bundle in bundles_by_partition(bodies, partitions).items():
            if number != partition:
                self._effects.send(bundle)

    def flush(self) -> None:
        """Call it before each commit, so that no stub is stored without its body."""
        for ttl in list(self._unsent):
            self._send_bundle(ttl)

    def _send_bundle(self, ttl: int) -> None:
        bodies = self._unsent.pop(ttl).bodies
        self._effects.send(_alone(bodies[0], ttl) if len(bodies) == 1 else _bundled("delay", bodies, ttl))


def bundles_by_partition(bodies: Sequence[BodyReturned], partitions: int) -> dict[int, Outgoing]:
    """For their jobs queues. Even one body goes as a bundle, since a forged one's fields may not fit in headers."""
    places, members = partitions_of({body.key for body in bodies}, partitions), dict[int, list[BodyReturned]]()
    for body in bodies:
        members.setdefault(places[body.key], []).append(body)
    return {partition: _bundled("jobs", some, 0) for partition, some in members.items()}


def _bundled(to: Target, bodies: Sequence[BodyReturned], ttl: int) -> Outgoing:
    content = orjson.dumps([(key, seqno, write_job(job), seal) for key, seqno, job, seal in bodies])
    return Outgoing.of(to, bodies[0].key, content, ttl, headers={KIND_HEADER: "delayed"})


def _alone(body: BodyReturned, ttl: int) -> Outgoing:
    key, seqno, job, seal = body
    rest = orjson.dumps([seqno, write_job(job._replace(body=""))]).decode()
    headers = {KIND_HEADER: "delayed", DELAYED_HEADER: rest} | ({SEAL_HEADER: seal} if seal else {})
    return Outgoing.of("delay", key, job.body.encode(), ttl, headers=headers)
