"""Judges one generated job from what its steps recorded and how it ended. It imports nothing of inturn."""

from collections import defaultdict
from typing import NamedTuple

from tests.replay.programs import ATTEMPTS


class Began(NamedTuple):
    name: str
    step: str
    attempt: int
    fence: int
    idempotency_key: str
    at: float
    facts: dict

    @property
    def token(self):
        """What this execution returns, and no other."""
        return f"{self.name}#{self.attempt}@{self.fence}"


class Returned(NamedTuple):
    token: str


class CancelAsked(NamedTuple):
    pass


class CancelConfirmed(NamedTuple):
    """Only where the worker is sure to hear of it in the same instant."""

    at: float


_EVENTS = {kind.__name__: kind for kind in (Began, Returned, CancelAsked, CancelConfirmed)}


def to_json(event):
    return [type(event).__name__, *event]


def from_json(fields):
    return _EVENTS[fields[0]](*fields[1:])


def faults(program, trail, state=None, result=None, error=None):
    """What is wrong, as "rule: detail". With no state, only the trail so far is judged."""
    judge = _Judge(program, trail, state, result or (), error or "")
    rules = ["repeated", "result", "decision", "key", "attempts", "cancel"]
    if state:
        rules += ["outcome", "skipped", "cleanup"]
    return [f"{rule}: {finding}" for rule in rules for finding in getattr(judge, rule)()]


def _split(name):
    """The name as it is in the source, and the items of the loops around it."""
    written, dot, items = name.partition(".")
    return written, dot + items


class _Judge:
    def __init__(self, program, trail, state, result, error):
        self._program, self._trail, self._state, self._result, self._error = program, trail, state, result, error
        self._began = [event for event in trail if type(event) is Began]
        self._tokens = {event.token for event in trail if type(event) is Returned}
        self._returned = {token.partition("#")[0] for token in self._tokens}
        self._is_cancelled = any(type(event) is CancelAsked for event in trail)
        self._by_name, self._facts = defaultdict(list), defaultdict(set)
        for began in self._began:
            self._by_name[began.name].append(began)
            for name, value in began.facts.items():
                self._facts[name].add(value)
        for name, value in result:
            self._facts[name].add(value)

    def repeated(self):
        # A step that has been given a result proves that the result was recorded.
        recorded = set()
        for began in self._began:
            if began.name in recorded:
                yield f"{began.token} began after the result of {began.name} was used"
            recorded.update(began.facts)
        for name, executions in self._by_name.items():
            if executions[0].step == "once" and len(executions) > 1:
                yield f"the at-most-once step {name} began {len(executions)} times"
            elif any(each.token in self._facts.get(name, ()) for each in executions[:-1]):
                yield f"{name} began again, though an earlier result was kept"

    def result(self):
        for name, values in self._facts.items():
            for value in values:
                is_step, is_callback = name[0] == "s", name[0] == "c"
                if (is_step and not self._is_own(name, value)) or (is_callback and value not in (name, "no answer")):
                    yield f"{name} got {value!r}"

    def _is_own(self, name, value):
        executions = self._by_name.get(name, ())
        if not value.startswith("failed: "):
            return value in self._tokens and value.startswith(f"{name}#")
        if "on purpose" in value:
            is_last = executions and (executions[-1].step == "once" or executions[-1].attempt == ATTEMPTS)
            return is_last and f" {name} fails" in value
        # An at-most-once step may be given up, even before it began.
        return all(each.step == "once" for each in executions)

    def decision(self):
        for name, values in self._facts.items():
            if len(values) > 1:
                yield f"{name} was each of {sorted(values, key=str)}"
        if len(rivals := [name for name in self._program.rivals if name in self._facts]) > 1:
            yield f"the results of both {rivals} were used"

    def key(self):
        keys, names = defaultdict(set), defaultdict(set)
        for began in self._began:
            # If chance chose a call and a crash came before its record, nothing can know of it.
            if _split(began.name)[0] not in self._program.varying or began.token in self._facts.get(began.name, ()):
                keys[began.name].add(began.idempotency_key)
                names[began.idempotency_key].add(began.name)
        yield from (f"{name} had {len(each)} idempotency keys" for name, each in keys.items() if len(each) > 1)
        yield from (f"{sorted(each)} shared an idempotency key" for each in names.values() if len(each) > 1)

    def attempts(self):
        for name, executions in self._by_name.items():
            # Only another run may make the same attempt again.
            made = [(each.attempt, each.fence) for each in executions]
            if made != sorted(set(made)) or made[-1][0] > ATTEMPTS:
                yield f"{name} made the attempts {[each.token for each in executions]}"

    def cancel(self):
        for confirmed in (event for event in self._trail if type(event) is CancelConfirmed):
            for began in self._began:
                if began.at > confirmed.at and _split(began.name)[0] not in self._program.cleanup:
                    yield f"{began.token} began {began.at - confirmed.at:.3f} s after the cancel"

    def outcome(self):
        fatal = self._program.fatal
        is_expected = {
            "succeeded": not fatal,
            "failed": fatal and f" {fatal} fails on purpose" in self._error,
            "cancelled": self._is_cancelled,
        }
        if not is_expected.get(self._state):
            yield f"it is {self._state}: {self._error}"

    def skipped(self):
        for name, _ in self._result:
            step, count = self._program.loops.get(name, (None, 0))
            yield from (f"item {n} of {name}" for n in range(count) if f"{step}.{n}" not in self._returned)

    def cleanup(self):
        guards = {guard.first: guard for guard in self._program.guards}
        for name in self._by_name:
            written, items = _split(name)
            guard = guards.get(written)
            if guard and guard.cleanup + items not in self._returned and not self._may_be_cut_short(guard, items):
                yield f"{name} began, but its `finally` step {guard.cleanup}{items} never finished"

    def _may_be_cut_short(self, guard, items):
        """As in plain Python, the job's own cancel interrupts a `finally` block that something else has led into."""
        if guard.cancellers == 1:
            return self._is_cancelled or guard.last + items in self._returned
        return guard.cancellers > 1
