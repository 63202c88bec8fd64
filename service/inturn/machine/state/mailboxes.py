"""Mailboxes, where a callback and its waiters meet in either order."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled
from inturn.wire.envelope import Address
from inturn.wire.journal import Change

# What a callback or a waiter costs besides its text.
OVERHEAD = 300


class Answer(NamedTuple):
    text: str
    kept_until: int


class Mailboxes(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.answers: dict[str, Answer] = {}
        # Each waiter's deadline.
        self.waiting: dict[str, dict[Address, int]] = {}
        self.bytes = 0

    @journaled("answer")
    def keep(self, key: str, answer: str, until: int) -> None:
        self.answers[key] = Answer(answer, until)
        self.bytes += len(answer) + OVERHEAD

    @journaled("unanswer")
    def discard(self, key: str) -> None:
        self.bytes -= len(self.answers.pop(key).text) + OVERHEAD

    @journaled("expect")
    def expect(self, key: str, address: Address, deadline: int) -> None:
        self.waiting.setdefault(key, {})[address] = deadline
        self.bytes += len(address) + OVERHEAD

    @journaled("unexpect")
    def withdraw(self, key: str, address: Address) -> None:
        waiters = self.waiting[key]
        del waiters[address]
        if not waiters:
            del self.waiting[key]
        self.bytes -= len(address) + OVERHEAD

    def snapshot(self) -> Iterator[Change]:
        waiting = [("expect", key, *item) for key, waiters in self.waiting.items() for item in waiters.items()]
        return chain(waiting, (("answer", key, a.text, a.kept_until) for key, a in self.answers.copy().items()))
