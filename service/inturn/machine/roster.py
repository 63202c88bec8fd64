"""Which job names and tags the live workers have, as one of them sees it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from inturn.machine.policy import Policy
from inturn.wire.tags import EVERY_TAG


@dataclass(frozen=True, slots=True)
class Member:
    names: frozenset[str]
    tags: frozenset[str] = frozenset()
    policies: Mapping[str, Policy] = field(default_factory=dict)
    takes_runs: bool = True
    """False while it shuts down, and for a worker of format 1."""

    def can_run(self, name: str, tag: str | None) -> bool:
        return self.takes_runs and name in self.names and (tag is None or tag in self.tags or EVERY_TAG in self.tags)


class Roster:
    """Its collections are changed in place, so others may keep them."""

    def __init__(self, policies: Mapping[str, Policy], tags: Collection[str] = ()) -> None:
        self.own = Member(frozenset(policies), frozenset(tags), policies)
        self.peers: Mapping[str, Member] = {}
        self.is_certain = False
        """Whether it has heard from every other worker."""
        self.version = 0
        self.departures = 0
        """How often a worker has gone."""
        self.policies: dict[str, Policy] = {}
        """Of every name that it has heard of. This worker's own come first."""
        self.heard_of: set[str] = set()
        """The names that have appeared, also if their workers have gone again."""
        self.placed: dict[str, str] = {}
        """The `on` of each name that has one."""
        self.with_defaults: set[str] = set()
        self.plain = frozenset(name for name, policy in policies.items() if policy.on is None)
        """The names whose jobs can all run here."""
        self._learn(self.own)

    def update(self, peers: Mapping[str, Member], *, is_certain: bool) -> None:
        if (peers, is_certain) != (self.peers, self.is_certain):
            for worker, member in peers.items():
                if member != self.peers.get(worker):
                    self._learn(member)
            self.departures += len(self.peers.keys() - peers.keys())
            self.peers, self.is_certain = peers, is_certain
            self.version += 1

    def knows(self, name: str) -> bool:
        return name in self.own.names or any(name in member.names for member in self.peers.values())

    def others_for(self, name: str, tag: str | None) -> list[str]:
        return [worker for worker, member in self.peers.items() if member.can_run(name, tag)]

    def _learn(self, member: Member) -> None:
        self.heard_of |= member.names
        for name, policy in member.policies.items():
            if member is self.own or name not in self.own.names:
                self.policies[name] = policy
                self.placed.pop(name, None)
                if policy.on:
                    self.placed[name] = policy.on
                if policy.priority or policy.tenant_by:
                    self.with_defaults.add(name)
