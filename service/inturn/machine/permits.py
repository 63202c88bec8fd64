"""The lanes' side of limits: asking the limiter for permits, many to a message, and giving them back.

A job asks before it begins, and keeps its places until its outcome. A run asks for its steps and holds.
Of the jobs that are alike only the first few ask. The rest are parked, which costs the journal and the limiter nothing.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from inturn.machine.effects import Effects
from inturn.machine.limiter import AUDIT_MS, PERMITS_PER_MESSAGE, Kind, kind_of
from inturn.machine.state import State
from inturn.machine.state.claims import Claim
from inturn.wire.internal import Suspend, outgoing
from inturn.wire.permits import (
    AGAIN_SLOT,
    JOB_SLOT,
    LIMITER_KEY,
    Ask,
    Asks,
    Grants,
    Holder,
    Needs,
    PermitChange,
    rates_in,
)
from inturn.wire.submission import Job
from inturn_topology import partitions_of

_FEWEST_ASKING, _MOST_ASKING = 16, 1_000
# A job that ends this soon after its permit came passes it to the next, which saves the way to the limiter and
# back. Then it goes back all the same, so that other partitions and higher ranks wait no longer.
_PASS_ON_MS = 250
_MOST_TURNS = 64
# In a line no longer than this, jobs keep their exact order.
_SHORT_LINE = 8
_ASKS_PER_AUDIT = 4 * PERMITS_PER_MESSAGE


@dataclass(slots=True)
class _Line:
    kind: Kind
    most_asking: int
    asking: dict[str, None] = field(default_factory=dict)
    parked: OrderedDict[str, str] = field(default_factory=OrderedDict)
    """By key, the id of its first job."""


class Permits:
    def __init__(self, state: State, effects: Effects, partition: int, partitions: int) -> None:
        self._state = state
        self._claims = state.claims
        self._effects = effects
        self._partition, self._partitions = partition, partitions
        self._lines: dict[Kind, _Line] = {}
        self.line_of: dict[str, _Line] = {}
        """For each key whose first job has asked or is parked."""
        self.unstarted: set[str] = set()
        """The keys whose first job has its permit."""
        self.undelivered: dict[str, list[Claim]] = {}
        """By key: what a job that has begun was granted, and no run of it has been given."""
        self.inherited: dict[str, dict[str, int]] = {}
        """By key and token: the rank of a job that waits for that permit."""
        # By token, for the permits that let a job begin.
        self._granted_at: dict[str, int] = {}
        self._passed: set[str] = set()
        self._unsent: Asks | None = None
        self._to_ask_again: list[str] = []
        self._audited = 0

    def take_over(self) -> None:
        for claim in self._claims.by_token.values():
            key = claim.ask.key
            if claim.turn:
                self._passed.add(claim.ask.token)
            if claim.slot == JOB_SLOT and key not in self._state.lanes.active:
                if claim.granted:
                    self.unstarted.add(key)
                else:
                    self._join(key, kind_of(claim.ask)).asking[key] = None
            elif (
                claim.granted
                and not claim.lasting
                and (active := self._state.lanes.active.get(key))
                and not active.fence
            ):
                self.undelivered.setdefault(key, []).append(claim)

    # Before a job begins.

    def may_begin(self, key: str, job: Job, needs: Needs, rank: int) -> bool:
        """Whether the job has its permit. If not, it is in line for one."""
        kind, claim = Kind(needs, rank, job.name, job.tenant), self._claims.get(key, JOB_SLOT)
        if claim and claim.granted and claim.ask.job_id == job.id and claim.ask.needs == needs:
            return True
        line = self.line_of.get(key)
        if line and line.kind == kind and (claim.ask.job_id if claim else line.parked[key]) == job.id:
            return False
        self.give_up(key)
        if not needs:
            return True
        line = self._join(key, kind)
        line.parked[key] = job.id
        self._ask_next(line)
        return False

    def job_asked_for(self, key: str) -> str | None:
        if claim := self._claims.get(key, JOB_SLOT):
            return claim.ask.job_id
        return self.line_of[key].parked[key] if key in self.line_of else None

    def give_up(self, key: str) -> None:
        """For a key with no job that has begun."""
        self.unstarted.discard(key)
        if claim := self._claims.get(key, JOB_SLOT):
            self._release(claim)
        if key in self.line_of:
            self._leave_line(key)

    def accept(self, grants: Grants, now: int) -> Iterator[Claim]:
        """Yields the claims that are granted now."""
        unknown = []
        for holder in grants.holders:
            claim = self._claims.by_token.get(holder.token)
            if claim is None:
                unknown.append(holder)
            elif not claim.granted:
                key = claim.ask.key
                self._claims.grant(key, claim.slot)
                if claim.slot == JOB_SLOT and key in self.line_of:
                    self._granted_at[holder.token] = now
                    self.unstarted.add(key)
                    self._leave_line(key)
                yield claim
        places = partitions_of({holder.key for holder in unknown}, self._partitions)
        for holder in unknown:
            if places[holder.key] == self._partition:
                self._to_limiter().unwanted.append(holder)
            else:
                # After a resize, one message of grants may hold keys of several partitions.
                self._effects.send(outgoing("control", holder.key, Grants([holder], grants.wanted_by)))

    def inherit(self, holders: list[Holder], rank: int) -> Iterator[str]:
        """Yields the keys that have these permits now."""
        for holder in holders:
            if claim := self._claims.by_token.get(holder.token):
                ranks = self.inherited.setdefault(claim.ask.key, {})
                ranks[holder.token] = min(rank, ranks.get(holder.token, rank))
                yield claim.ask.key

    # Once it has begun.

    def may_run_again(self, key: str, job: Job, rates: Needs, rank: int) -> bool:
        claim = self._claims.get(key, AGAIN_SLOT)
        if claim is None:
            self._ask(
                AGAIN_SLOT, self._new_ask(key, job.id, Kind(rates, rank, job.name, job.tenant)), AGAIN_SLOT, False
            )
        return claim is not None and claim.granted

    def change(self, key: str, job: Job, rank: int, changes: Iterable[PermitChange]) -> Iterator[Claim]:
        """Yields the claims that are asked for again and were granted already."""
        claims = self._claims
        for change in changes:
            claim = claims.get(key, change.slot)
            if change.action == "slow":
                self._to_limiter().slowed += [(need, change.millis) for need in change.needs]
            elif change.action == "await":
                continue
            elif change.slot in (JOB_SLOT, AGAIN_SLOT):
                self._spend_start(key)
            elif change.action == "ask":
                if claim and claim.ask.needs == change.needs and not claim.spent:
                    # A replay keeps its place in the line.
                    claims.add(key, claim.slot, claim.ask, change.signal, change.lasting, claim.granted, 0)
                    if claim.granted:
                        yield claims.by_key[key][claim.slot]
                    continue
                if claim:
                    self._release(claim)
                ask = self._new_ask(key, job.id, Kind(change.needs, rank, job.name, job.tenant))
                self._ask(change.slot, ask, change.signal, change.lasting)
            elif claim and change.action == "spend":
                self._spend(claim)
            elif claim:
                self._release(claim)

    def run_ended(self, key: str, wait: Suspend, changes: Iterable[PermitChange]) -> bool:
        """Whether a permit that the job now waits for is there already."""
        self._spend_start(key)
        awaited = {change.slot for change in changes if change.action == "await"}
        for claim in list(self._claims.by_key.get(key, {}).values()):
            if claim.slot in awaited:
                if claim.granted:
                    self.undelivered.setdefault(key, []).append(claim)
            elif claim.granted:
                # A run that was lost may have begun its attempt.
                self._spend(claim)
                if not claim.lasting:
                    self._release(claim)
            elif wait.state != "queued" or wait.diverged:
                self._release(claim)
        return key in self.undelivered

    def give_back_undelivered(self, key: str) -> None:
        """The job's replay asks for them again."""
        for claim in self.undelivered.pop(key, ()):
            self._release(claim)

    def job_ended(self, key: str, now: int) -> str | None:
        """Returns the key to which its permit was passed on."""
        heir = None
        self.undelivered.pop(key, None)
        for claim in list(self._claims.by_key[key].values()):
            if claim.slot == JOB_SLOT and (heir := self._pass_on(claim, now)):
                continue
            self._spend(claim)
            self._release(claim)
        return heir

    def awaited_by(self, key: str) -> Needs:
        """What the key's job waits for, begun or not."""
        if key in self.line_of:
            return self.line_of[key].kind.needs
        claims = self._claims.by_key.get(key, {}).values()
        return next((claim.ask.needs for claim in claims if not claim.granted), ())

    def waiters(self) -> Iterator[tuple[Kind, int, Iterable[tuple[str, str]]]]:
        """Those that are alike: how many, and their keys and ids."""
        for claim in self._claims.by_token.values():
            if not claim.granted:
                yield kind_of(claim.ask), 1, [(claim.ask.key, claim.ask.job_id)]
        for kind, line in self._lines.items():
            yield kind, len(line.parked), line.parked.items()

    # To the limiter.

    def flush(self) -> None:
        if message := self._unsent:
            self._unsent, asks = None, iter(message.asks)
            # Releases and the like go in the last message, since they may be about any of the asks.
            some = list(islice(asks, PERMITS_PER_MESSAGE))
            while following := list(islice(asks, PERMITS_PER_MESSAGE)):
                self._effects.send(outgoing("control", LIMITER_KEY, Asks(asks=some)))
                some = following
            message.asks = some
            self._effects.send(outgoing("control", LIMITER_KEY, message))

    @property
    def has_unsent(self) -> bool:
        return self._unsent is not None

    def ask_all_again(self) -> None:
        self._to_ask_again = [token for token, claim in self._claims.by_token.items() if not claim.granted]
        self._ask_again()

    def sweep(self, monotonic: int) -> None:
        claims = self._claims.by_token
        if self._passed:
            # This is only for status, so a job that ends soon is never named.
            asks = [(claims[token].ask, claims[token].turn) for token in self._passed]
            passed = [Holder(ask.token, ask.key, ask.job_id, turn) for ask, turn in asks]
            self._effects.send_once(outgoing("control", LIMITER_KEY, Asks(passed=passed)))
            self._passed.clear()
        if not self._audited or not claims:
            self._audited = monotonic
        elif monotonic - self._audited >= AUDIT_MS:
            self._audited = monotonic
            self._ask_again()

    def _ask_again(self) -> None:
        claims = self._claims.by_token
        tokens, self._to_ask_again = self._to_ask_again[:_ASKS_PER_AUDIT], self._to_ask_again[_ASKS_PER_AUDIT:]
        asks = (claims[token].ask for token in tokens if token in claims and claims[token].can_be_asked_again)
        while some := list(islice(asks, PERMITS_PER_MESSAGE)):
            self._effects.send_once(outgoing("control", LIMITER_KEY, Asks(asks=some)))
        self._to_ask_again = self._to_ask_again or [token for token, claim in claims.items() if not claim.granted]

    def _to_limiter(self) -> Asks:
        if self._unsent is None:
            self._unsent = Asks()
        return self._unsent

    def _new_ask(self, key: str, job_id: str, kind: Kind) -> Ask:
        token = f"{self._state.seqnos.next()}.{self._partition}"
        return Ask(token, key, job_id, kind.job, kind.tenant, kind.rank, kind.needs)

    def _ask(self, slot: str, ask: Ask, signal: str, lasting: bool) -> None:
        self._claims.add(ask.key, slot, ask, signal, lasting, False, 0)
        self._to_limiter().asks.append(ask)

    def _spend_start(self, key: str) -> None:
        if claim := self._claims.get(key, JOB_SLOT):
            self._spend(claim)
        if (claim := self._claims.get(key, AGAIN_SLOT)) and claim.granted:
            self._spend(claim)
            self._release(claim)

    def _spend(self, claim: Claim) -> None:
        if claim.granted and not claim.spent and rates_in(claim.ask.needs):
            self._claims.spend(claim.ask.key, claim.slot)
            self._to_limiter().spent.append(claim.ask.token)

    def _release(self, claim: Claim) -> None:
        ask = claim.ask
        self._claims.drop(ask.key, claim.slot)
        self._granted_at.pop(ask.token, None)
        self._passed.discard(ask.token)
        if (ranks := self.inherited.get(ask.key)) and ranks.pop(ask.token, None) is not None and not ranks:
            del self.inherited[ask.key]
        if not (claim.spent and all(need.period for need in ask.needs)):
            self._to_limiter().released.append(ask.token)

    def _pass_on(self, claim: Claim, now: int) -> str | None:
        ask = claim.ask
        is_fresh = claim.turn < _MOST_TURNS and 0 <= now - self._granted_at.get(ask.token, 0) <= _PASS_ON_MS
        line = self._lines.get(kind_of(ask)) if is_fresh and not (claim.signal or ask.key in self.inherited) else None
        # What a RetryAfter asks for, only the limiter knows.
        if line is None or len(line.asking) <= _SHORT_LINE or (self._unsent and self._unsent.slowed):
            return None
        # The last to ask is the least likely to have a grant on its way.
        heir = next(iter(line.parked)) if line.parked else next(reversed(line.asking))
        job_id = self.job_asked_for(heir) or ""
        self.give_up(heir)
        self._claims.drop(ask.key, JOB_SLOT)
        self._claims.add(heir, JOB_SLOT, ask._replace(key=heir, job_id=job_id), "", True, True, claim.turn + 1)
        self._passed.add(ask.token)
        self.unstarted.add(heir)
        return heir

    def _join(self, key: str, kind: Kind) -> _Line:
        if (line := self._lines.get(kind)) is None:
            most = min((need.most for need in kind.needs), default=0)
            line = self._lines[kind] = _Line(kind, min(max(most, _FEWEST_ASKING), _MOST_ASKING))
        self.line_of[key] = line
        return line

    def _leave_line(self, key: str) -> None:
        line = self.line_of.pop(key)
        if line.parked.pop(key, None) is None:
            del line.asking[key]
            self._ask_next(line)
        if not line.asking:
            del self._lines[line.kind]

    def _ask_next(self, line: _Line) -> None:
        if line.parked and len(line.asking) < line.most_asking:
            key, job_id = line.parked.popitem(last=False)
            line.asking[key] = None
            # Under a rate the run has to say when it began.
            signal = JOB_SLOT if rates_in(line.kind.needs) else ""
            self._ask(JOB_SLOT, self._new_ask(key, job_id, line.kind), signal, True)
