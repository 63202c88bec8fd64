"""The calls of a job that wait for a time or a signal.

A parent may wait for thousands of children and be woken for each, so a wake-up costs only as much as it brings.
"""

from dataclasses import replace
from itertools import islice
from math import inf

from inturn.runner.calls import Call
from inturn.wire.internal import Suspend

# Up to this many calls are simply looked through, and their signals are named in a suspension.
_FEW = 16


class Waiting:
    def __init__(self) -> None:
        self._waits: dict[Call, Suspend] = {}
        self._timed: dict[Call, int] = {}
        self._by_signal: dict[str, list[Call]] = {}
        self._signalled: dict[Call, None] = {}
        # The signals that have been looked at, each with its place in the order of arrival.
        self._arrived: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._waits)

    @property
    def earliest(self) -> float:
        return min(self._timed.values(), default=inf)

    def add(self, call: Call, wait: Suspend, signals: dict[str, str]) -> None:
        self._waits[call] = wait
        if wait.until is not None:
            self._timed[call] = wait.until
        for name in wait.signals:
            self._by_signal.setdefault(name, []).append(call)
            if name in signals:
                self._signalled[call] = None

    def remove(self, call: Call) -> None:
        if wait := self._waits.pop(call, None):
            self._timed.pop(call, None)
            self._signalled.pop(call, None)
            for name in wait.signals:
                self._by_signal[name].remove(call)
                if not self._by_signal[name]:
                    del self._by_signal[name]

    def due(self, signals: dict[str, str], now: int) -> list[Call]:
        """Those with a signal, in the order of its arrival, and then those whose time has come."""
        if len(self._waits) <= _FEW:
            signalled = [call for call, wait in self._waits.items() if any(name in signals for name in wait.signals)]
            if len(signalled) > 1:
                self._note_arrivals(signals)
        else:
            self._note_arrivals(signals)
            signalled = list(self._signalled)
        if len(signalled) > 1:
            signalled.sort(key=lambda call: min(self._arrived.get(name, inf) for name in self._waits[call].signals))
        timed = sorted((call for call, until in self._timed.items() if until <= now), key=self._timed.__getitem__)
        return list(dict.fromkeys(signalled + timed))

    def as_one(self, signals: dict[str, str]) -> Suspend:
        """What the job as a whole waits for."""
        first = self._waits[
            min(self._timed, key=self._timed.__getitem__) if self._timed else next(reversed(self._waits))
        ]
        if len(self._waits) <= _FEW:
            return replace(first, signals=tuple(self._by_signal))
        reason = f"{first.reason}, and in {len(self._waits) - 1:,} other calls"
        return replace(first, reason=reason, signals=(), signals_seen=len(signals) if self._by_signal else None)

    def _note_arrivals(self, signals: dict[str, str]) -> None:
        arrived = self._arrived
        new = [*islice(reversed(signals), max(len(signals) - len(arrived), 0))][::-1]
        if any(name in arrived for name in new):
            # A notice was lost, so the owner's order is not the one that this job has seen.
            new = [name for name in signals if name not in arrived]
        for name in new:
            arrived[name] = len(arrived)
            self._signalled.update(dict.fromkeys(self._by_signal.get(name, ())))
