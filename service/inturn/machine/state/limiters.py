"""What the limiter knows: who waits for a permit, who holds one, and which attempts still count toward a rate."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.wire.journal import Change
from inturn.wire.permits import Ask, Need, read_ask, read_need, write_ask, write_needs


class Attempts(NamedTuple):
    until: int
    number: int


@dataclass(slots=True)
class Usage:
    """Of one counter. It exists only while something in it counts."""

    need: Need
    holders: dict[str, None] = field(default_factory=dict)
    """Tokens. Under a rate, only those whose attempts are not known to have begun."""
    recent: deque[Attempts] | None = None
    recent_count: int = 0
    slowed_until: int = 0
    slowed_for: int = 0


@dataclass(slots=True)
class Held:
    ask: Ask
    turn: int = 0


class Limiter(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.waiting: dict[str, Ask] = {}
        self.held: dict[str, Held] = {}
        self.usage: dict[str, Usage] = {}
        self.recalled: set[str] = set()

    @journals_itself("await_permit", read_ask)
    def enqueue(self, ask: Ask) -> None:
        self._log.append(("await_permit", write_ask(ask)))
        self.waiting[ask.token] = ask

    @journaled("give_permit")
    def grant(self, token: str) -> None:
        ask = self.waiting.pop(token)
        self.held[token] = Held(ask)
        for need in ask.needs:
            self._usage_of(need).holders[token] = None

    @journaled("pass_permit")
    def pass_on(self, token: str, key: str, job_id: str, turn: int) -> None:
        if (held := self.held.get(token)) and turn > held.turn:
            held.ask, held.turn = held.ask._replace(key=key, job_id=job_id), turn

    @journaled("spend_permit")
    def spend(self, token: str) -> None:
        """The attempt has begun, so the permit stops holding its rates. It goes on holding its concurrency."""
        held = self.held[token]
        self._let_go(token, [need for need in held.ask.needs if need.period])
        held.ask = held.ask._replace(needs=tuple(need for need in held.ask.needs if not need.period))
        if not held.ask.needs:
            del self.held[token]

    @journaled("end_permit")
    def release(self, token: str) -> None:
        if self.waiting.pop(token, None) is None:
            self._let_go(token, list(self.held.pop(token).ask.needs))

    @journals_itself("count_attempts", read_need)
    def count(self, need: Need, until: int, number: int) -> None:
        self._log.append(("count_attempts", *write_needs((need,)), until, number))
        usage = self._usage_of(need)
        usage.recent_count += number
        if usage.recent is None:
            usage.recent = deque()
        elif usage.recent[-1].until >= until:
            until, number = usage.recent[-1].until, usage.recent.pop().number + number
        usage.recent.append(Attempts(until, number))

    @journals_itself("slow", read_need)
    def slow(self, need: Need, until: int, millis: int) -> None:
        self._log.append(("slow", *write_needs((need,)), until, millis))
        usage = self._usage_of(need)
        usage.slowed_until, usage.slowed_for = until, millis

    @journaled("expire_attempts")
    def expire(self, counter: str, now: int) -> None:
        usage = self.usage[counter]
        while usage.recent and usage.recent[0].until <= now:
            usage.recent_count -= usage.recent.popleft().number
        usage.recent = usage.recent or None
        if usage.slowed_until <= now:
            usage.slowed_until = usage.slowed_for = 0
        self._drop_if_idle(counter)

    @journaled("retime_attempts")
    def retime(self, now: int, later_by: int) -> None:
        """Put every deadline off, but to no later than if it were set now."""
        for usage in self.usage.values():
            if usage.recent:
                latest = now + usage.need.period
                usage.recent = deque(Attempts(min(until + later_by, latest), n) for until, n in usage.recent)
            usage.slowed_until = min(usage.slowed_until, now + usage.slowed_for)

    @journaled("recalled")
    def note_recalled(self, job: str) -> None:
        self.recalled.add(job)

    def snapshot(self) -> Iterator[Change]:
        changes: list[Change] = [("recalled", job) for job in self.recalled]
        for token, held in self.held.items():
            changes += [("await_permit", write_ask(held.ask)), ("give_permit", token)]
            if held.turn:
                changes.append(("pass_permit", token, held.ask.key, held.ask.job_id, held.turn))
        for usage in self.usage.values():
            (need,) = write_needs((usage.need,))
            changes += [("count_attempts", need, until, number) for until, number in usage.recent or ()]
            changes.append(("slow", need, usage.slowed_until, usage.slowed_for))
        return iter(changes + [("await_permit", write_ask(ask)) for ask in self.waiting.values()])

    def _usage_of(self, need: Need) -> Usage:
        counter = need.counter
        usage = self.usage.get(counter) or self.usage.setdefault(counter, Usage(need))
        usage.need = need
        return usage

    def _let_go(self, token: str, needs: list[Need]) -> None:
        for counter in {need.counter for need in needs}:
            del self.usage[counter].holders[token]
            self._drop_if_idle(counter)

    def _drop_if_idle(self, counter: str) -> None:
        usage = self.usage[counter]
        if not (usage.holders or usage.recent or usage.slowed_until):
            del self.usage[counter]


@dataclass(slots=True)
class FormerLimiter:
    concurrency: int | None = None
    rate: float | None = None
    next_grant: float = 0
    holders: dict[str, str] = field(default_factory=dict)
    """By token, the key that asked with it."""


class FormerLimiters(Part):
    """Format 1 kept each job name's permits in a partition of its own, where they stay until they are recalled."""

    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.by_job: dict[str, FormerLimiter] = {}

    @journaled("limit")
    def configure(self, job: str, concurrency: int | None, rate: float | None, next_grant: float) -> None:
        limiter = self.by_job.setdefault(job, FormerLimiter())
        limiter.concurrency, limiter.rate, limiter.next_grant = concurrency, rate, next_grant

    @journaled("line_up")
    def _enqueue(self, job: str, token: str, key: str) -> None:
        """Those that waited ask anew."""

    @journaled("grant")
    def grant(self, job: str, token: str, key: str) -> None:
        self.by_job[job].holders[token] = key

    @journaled("release")
    def release(self, job: str, token: str) -> None:
        self.by_job[job].holders.pop(token, None)

    @journaled("unlimit")
    def drop(self, job: str) -> None:
        del self.by_job[job]

    def snapshot(self) -> Iterator[Change]:
        changes: list[Change] = []
        for job, limiter in self.by_job.items():
            changes.append(("limit", job, limiter.concurrency, limiter.rate, limiter.next_grant))
            changes += [("grant", job, *item) for item in limiter.holders.items()]
        return iter(changes)
