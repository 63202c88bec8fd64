"""Mailboxes, where a callback and its waiters meet in either order."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled
from inturn.wire.envelope import Address
from inturn.wire.journal import Change
from inturn.wire.scratch import Text

# What a callback or a waiter costs besides its text.
OVERHEAD = 300


class Answer(NamedTuple):
    text: Text
    kept_until: int


class Mailboxes(Part):
    def __init__(self, log: list[Change], keep: Callable[[Text], Text]) -> None:
        super().__init__(log)
        self._keep = keep
        self.answers: dict[str, Answer] = {}
        # Each waiter's deadline.
        self.waiting: dict[str, dict[Address, int]] = {}
        self.later: dict[str, list[Text]] = {}
        """The different callbacks that came after the first. They are kept as long as it is."""
        self.streams: dict[str, dict[Address, int]] = {}
        """The deadline of each waiter that gets every callback."""
        self.bytes = 0

    def all_answers(self, key: str) -> list[Text]:
        return [self.answers[key].text, *self.later.get(key, ())] if key in self.answers else []

    @journaled("answer")
    def keep(self, key: str, answer: str, until: int) -> None:
        self.answers[key] = Answer(self._keep(answer), until)
        self.bytes += len(answer) + OVERHEAD

    @journaled("unanswer")
    def discard(self, key: str) -> None:
        self.bytes -= sum(len(text) + OVERHEAD for text in (self.answers.pop(key).text, *self.later.pop(key, ())))

    @journaled("later_answer")
    def keep_later(self, key: str, answer: str) -> None:
        self.later.setdefault(key, []).append(self._keep(answer))
        self.bytes += len(answer) + OVERHEAD

    @journaled("keep_answers")
    def keep_until(self, key: str, until: int) -> None:
        self.answers[key] = self.answers[key]._replace(kept_until=until)

    @journaled("stream")
    def open_stream(self, key: str, address: Address, deadline: int) -> None:
        self.streams.setdefault(key, {})[address] = deadline
        self.bytes += len(address) + OVERHEAD

    @journaled("unstream")
    def close_stream(self, key: str, address: Address) -> None:
        self._remove(self.streams, key, address)

    @journaled("expect")
    def expect(self, key: str, address: Address, deadline: int) -> None:
        self.waiting.setdefault(key, {})[address] = deadline
        self.bytes += len(address) + OVERHEAD

    @journaled("unexpect")
    def withdraw(self, key: str, address: Address) -> None:
        self._remove(self.waiting, key, address)

    def snapshot(self) -> Iterator[Change]:
        waiting: list[Change] = [
            ("expect", key, *item) for key, waiters in self.waiting.items() for item in waiters.items()
        ]
        waiting += [("stream", key, *item) for key, waiters in self.streams.items() for item in waiters.items()]
        later = [("later_answer", key, text) for key, texts in self.later.items() for text in texts]
        return chain(waiting, (("answer", key, a.text, a.kept_until) for key, a in self.answers.copy().items()), later)

    def _remove(self, by_key: dict[str, dict[Address, int]], key: str, address: Address) -> None:
        del by_key[key][address]
        if not by_key[key]:
            del by_key[key]
        self.bytes -= len(address) + OVERHEAD
