"""The limiter, which grants the permits of all the app's limits from one partition.

- A permit meets all its needs at once or none, so no two asks can block each other.
- A rate of n in a period has n permits. Each comes back a period after the limiter hears that its attempt has begun.
  So no delay, crash or difference of clocks can put more than n attempts into one period. Grants are evenly spaced.
- Asks that are alike form a line. Each line stands at the one counter that last stopped it. Lines go by rank, and
  there in turns.
- A holder inherits the rank of a better one that waits for it, since it needs a slot to get out of the way.
- Every message may come twice or late. So a token is never used again, and a grant that nobody wants is given back.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice
from math import ceil
from typing import NamedTuple

from inturn.machine.effects import Effects
from inturn.machine.former_limiters import former_key
from inturn.machine.state import State
from inturn.machine.state.lanes import LOW
from inturn.machine.timers import Timers
from inturn.wire.internal import outgoing
from inturn.wire.permits import OWN_LIMIT, Ask, Asks, Grants, Holder, Need, Needs, Recall, rates_in
from inturn_topology import partitions_of

# The most asks or grants in one message.
PERMITS_PER_MESSAGE = 500
# How often each side repeats what the other may have lost, as to a deleted journal or a worker of format 1.
AUDIT_MS = 20_000
# Timers fire a little late. The spacing makes up for this much of that, and for no longer gap.
_CATCH_UP_MS = 50
# Attempts that end this close together, as a share of the period, are kept as one number.
_BUCKETS = 1_000
# The last owner's clock may have been behind by this much. `inturn doctor` reports more.
_SKEW_MS = 5_000
# A line that needs several busy counters may never find them free together. After it has lost this many turns it
# keeps its next one for a moment, which doubles with each turn that it loses.
_LOST_TURNS = 3
_FIRST_KEPT_MS = 250


class Kind(NamedTuple):
    needs: Needs
    rank: int
    job: str
    tenant: str | None


def kind_of(ask: Ask) -> Kind:
    return Kind(ask.needs, ask.rank, ask.job, ask.tenant)


@dataclass(slots=True, eq=False)
class _Line:
    kind: Kind
    tokens: OrderedDict[str, None] = field(default_factory=OrderedDict)
    stands_at: str = ""
    lost_turns: int = 0


@dataclass(slots=True)
class _Counter:
    """What need not outlive the owner. It exists while a line needs it."""

    need: Need
    """The latest that was asked for, since a deploy may change the numbers."""
    users: int = 0
    lines: dict[int, OrderedDict[_Line, None]] = field(default_factory=dict)
    """By rank."""
    kept: dict[_Line, int] = field(default_factory=dict)
    """Until when each of these has a turn kept."""
    lent_rank: int = LOW
    """Its holders are known to have this rank or a better one."""


class Limiter:
    def __init__(self, state: State, effects: Effects, partitions: int) -> None:
        self._state = state.limiter
        self._effects = effects
        self._partitions = partitions
        self._lines: dict[Kind, _Line] = {}
        self._counters: dict[str, _Counter] = {}
        self._next_grants: dict[str, float] = {}
        self._recalling: set[str] = set()
        self._to_serve: dict[str, None] = {}
        self._granted: list[Holder] = []
        self._wanted: dict[int, list[Holder]] = {}
        self._now = self._audited = 0
        self.timers = Timers()

    def take_over(self, now: int) -> None:
        self._retime(now, _SKEW_MS)
        for ask in self._state.waiting.values():
            self._line_up(ask)

    def handle(self, message: Asks, now: int) -> None:
        state = self._state
        self._look_at_clock(now)
        for need, millis in message.slowed:
            self._slow(need, millis, now)
        for ask in message.held:
            if ask.token not in state.held and ask.token not in state.waiting:
                state.enqueue(ask)
                self._give(ask)
        for job in message.recalled:
            state.note_recalled(job)
            self._recalling.discard(job)
            self._to_serve |= {Need(f"{OWN_LIMIT}{job}", "", 1, period).counter: None for period in (0, 1)}
        for ask in message.asks:
            self._ask(ask)
        for holder in message.passed:
            state.pass_on(*holder)
        for token in message.spent:
            self._spend(token, now)
        for token in message.released:
            self._release(token)
        for holder in message.unwanted:
            if (held := state.held.get(holder.token)) and held.turn == holder.turn:
                self._spend(holder.token, now)
                self._release(holder.token)

    def tick(self, now: int) -> None:
        """It grants here, so that all the messages of one read share their answers."""
        self._look_at_clock(now)
        self._to_serve |= dict.fromkeys(self.timers.due(now))
        while self._to_serve:
            counters, self._to_serve = self._to_serve, {}
            for counter in counters:
                self._serve(counter, now)
        if self._granted:
            self._send_grants(self._granted, must_arrive=True)
            self._granted = []
        while self._wanted:
            rank, holders = self._wanted.popitem()
            self._send_grants(holders, must_arrive=False, wanted_by=rank)

    def sweep(self, monotonic: int) -> None:
        if not self._audited or not (self._state.held or self._recalling):
            self._audited = monotonic
        elif monotonic - self._audited >= AUDIT_MS:
            self._audited = monotonic
            self._send_grants([self._holder(token) for token in self._state.held], must_arrive=False)
            for name, counter in self._counters.items():
                counter.lent_rank = LOW
                self._lend_rank(name)
            self.recall_again()

    def recall_again(self) -> None:
        for job in self._recalling:
            self._effects.send_once(outgoing("control", former_key(job), Recall(job)))

    def is_busy(self, need: Need, now: int) -> bool:
        return not self._has_room(need.counter, None, now, need)

    def _ask(self, ask: Ask) -> None:
        state = self._state
        if ask.token in state.held:
            self._granted.append(self._holder(ask.token))
        elif ask.token not in state.waiting:
            state.enqueue(ask)
            if ask.needs:
                self._line_up(ask)
            else:
                self._give(ask)

    def _line_up(self, ask: Ask) -> None:
        if (line := self._lines.get(kind := kind_of(ask))) is None:
            line = self._lines[kind] = _Line(kind)
            for need in ask.needs:
                counter = self._counters.setdefault(need.counter, _Counter(need))
                if counter.need != need:
                    self._to_serve[need.counter] = None
                counter.need, counter.users = need, counter.users + 1
                self._recall(need)
            self._stand(line, ask.needs[0].counter)
            self._to_serve[line.stands_at] = None
        line.tokens[ask.token] = None

    def _recall(self, need: Need) -> None:
        job = need.limit.removeprefix(OWN_LIMIT)
        if job != need.limit and not need.value and job not in self._state.recalled and job not in self._recalling:
            self._recalling.add(job)
            self._effects.send(outgoing("control", former_key(job), Recall(job)))

    def _spend(self, token: str, now: int) -> None:
        if (held := self._state.held.get(token)) and (rates := rates_in(held.ask.needs)):
            for need in rates:
                grain = ceil(need.period / _BUCKETS)
                # The clock is rounded down.
                self._state.count(need, ceil((now + 1 + need.period) / grain) * grain, 1)
                self._to_serve[need.counter] = None
            self._state.spend(token)

    def _release(self, token: str) -> None:
        state = self._state
        if ask := state.waiting.get(token):
            self._leave_line(self._lines[kind_of(ask)], token)
        elif token in state.held:
            self._to_serve |= {need.counter: None for need in state.held[token].ask.needs}
        else:
            return
        state.release(token)

    def _slow(self, need: Need, millis: int, now: int) -> None:
        usage = self._state.usage.get(need.counter)
        if millis and (usage is None or usage.slowed_until < now + millis):
            self._state.slow(need, now + millis, millis)
            self._to_serve[need.counter] = None

    def _serve(self, name: str, now: int) -> None:
        state = self._state
        if (usage := state.usage.get(name)) and (
            (usage.recent and usage.recent[0].until <= now) or 0 < usage.slowed_until <= now
        ):
            state.expire(name, now)
        if counter := self._counters.get(name):
            if counter.kept:
                counter.kept = {line: until for line, until in counter.kept.items() if until > now}
            for line in [line for line in counter.kept if line.stands_at == name]:
                if self._has_room(name, line, now):
                    self._take_turn(line, now)
            while counter.lines and self._has_room(name, None, now):
                self._take_turn(next(iter(counter.lines[min(counter.lines)])), now)
            self._lend_rank(name)
        self._set_timer(name, now)

    def _lend_rank(self, name: str) -> None:
        counter, usage = self._counters.get(name), self._state.usage.get(name)
        if counter and usage and (best := min(counter.lines, default=LOW)) < counter.lent_rank:
            counter.lent_rank = best
            if worse := [self._holder(token) for token in usage.holders if self._state.held[token].ask.rank > best]:
                self._wanted.setdefault(best, []).extend(worse)

    def _take_turn(self, line: _Line, now: int) -> None:
        """The counter at which it stands has room."""
        here, needs = line.stands_at, line.kind.needs
        busy = next((need.counter for need in needs if not self._has_room(need.counter, line, now)), None)
        self._step_out(line)
        if busy:
            line.lost_turns += 1
            if line.lost_turns > _LOST_TURNS:
                self._counters[here].kept[line] = now + _FIRST_KEPT_MS * 2 ** min(line.lost_turns - _LOST_TURNS, 20)
            self._stand(line, busy, first=line.lost_turns > _LOST_TURNS)
            self._lend_rank(busy)
            self._set_timer(busy, now)
            return
        self._stand(line, here)
        for need in needs:
            counter = self._counters[name := need.counter]
            counter.lent_rank = max(counter.lent_rank, line.kind.rank)
            if counter.kept.pop(line, None):
                self._to_serve[name] = None
            if need.period:
                turn = self._next_grants.get(name, now)
                turn = turn if now - turn <= _CATCH_UP_MS else now
                self._next_grants[name] = turn + counter.need.period / counter.need.most
        line.lost_turns, token = 0, next(iter(line.tokens))
        self._leave_line(line, token)
        self._give(self._state.waiting[token])

    def _give(self, ask: Ask) -> None:
        self._state.grant(ask.token)
        self._granted.append(Holder(ask.token, ask.key, ask.job_id, 0))

    def _has_room(self, name: str, line: _Line | None, now: int, need: Need | None = None) -> bool:
        counter, usage = self._counters.get(name), self._state.usage.get(name)
        need = counter.need if counter else need
        assert need is not None
        if self._recalling and not need.value and need.limit.removeprefix(OWN_LIMIT) in self._recalling:
            return False
        is_kept = counter is not None and line in counter.kept
        if (usage and usage.slowed_until > now) or (not is_kept and self._next_grants.get(name, 0) > now):
            return False
        taken = len(usage.holders) + usage.recent_count if usage else 0
        return taken + (len(counter.kept) if counter and not is_kept else 0) < need.most

    def _set_timer(self, name: str, now: int) -> None:
        times: list[float] = []
        usage, counter = self._state.usage.get(name), self._counters.get(name)
        if usage:
            is_awaited = counter and counter.lines
            # With nobody waiting, once a period is often enough to drop what no longer counts.
            times += [usage.recent[0 if is_awaited else -1].until] if usage.recent else []
            times += [usage.slowed_until] if usage.slowed_until else []
        elif not counter:
            self._next_grants.pop(name, None)
        if counter:
            times += counter.kept.values()
            if counter.lines and self._next_grants.get(name, 0) > now:
                times.append(self._next_grants[name])
        if times:
            self.timers.set(name, max(ceil(min(times)), now + 1))
        else:
            self.timers.clear(name)

    def _stand(self, line: _Line, name: str, *, first: bool = False) -> None:
        lines = self._counters[name].lines.setdefault(line.kind.rank, OrderedDict())
        line.stands_at, lines[line] = name, None
        if first:
            lines.move_to_end(line, last=False)

    def _step_out(self, line: _Line) -> None:
        by_rank = self._counters[line.stands_at].lines
        del by_rank[line.kind.rank][line]
        if not by_rank[line.kind.rank]:
            del by_rank[line.kind.rank]

    def _leave_line(self, line: _Line, token: str) -> None:
        del line.tokens[token]
        if line.tokens:
            return
        self._step_out(line)
        del self._lines[line.kind]
        for need in line.kind.needs:
            counter = self._counters[name := need.counter]
            counter.kept.pop(line, None)
            counter.users -= 1
            self._to_serve[name] = None
            if not counter.users:
                del self._counters[name]

    def _holder(self, token: str) -> Holder:
        held = self._state.held[token]
        return Holder(token, held.ask.key, held.ask.job_id, held.turn)

    def _send_grants(self, holders: list[Holder], *, must_arrive: bool, wanted_by: int | None = None) -> None:
        places = partitions_of({holder.key for holder in holders}, self._partitions)
        by_partition: dict[int, list[Holder]] = {}
        for holder in holders:
            by_partition.setdefault(places[holder.key], []).append(holder)
        send = self._effects.send if must_arrive else self._effects.send_once
        for rest in map(iter, by_partition.values()):
            while some := list(islice(rest, PERMITS_PER_MESSAGE)):
                send(outgoing("control", some[0].key, Grants(some, wanted_by)))

    def _look_at_clock(self, now: int) -> None:
        if now < self._now - _CATCH_UP_MS:
            self._retime(now, 0)
        self._now = now

    def _retime(self, now: int, later_by: int) -> None:
        """A clock that was ahead has left deadlines that are too far off."""
        self._next_grants.clear()
        for counter in self._counters.values():
            counter.kept.clear()
        if self._state.usage:
            self._state.retime(now, later_by)
        self._to_serve |= dict.fromkeys([*self._state.usage, *self._counters])
