"""Callbacks and their waiters. The first callback wins, and stays readable for a while.

When the mailboxes are full, answers that a waiter has been sent give up their bodies, oldest first. The latest
always keep theirs, for a waiter that lost its connection and asks again. If that makes no room, callbacks that
nobody waits for are turned away. Waits are taken up to twice the limit, so that such callbacks cannot shut them out.
"""

from collections import OrderedDict

import orjson

from inturn.machine.effects import Effects
from inturn.machine.events import CallbackArrived
from inturn.machine.outcomes import Outcomes
from inturn.machine.state import State
from inturn.machine.timers import Timers
from inturn.wire.callbacks import write_answer
from inturn.wire.envelope import Address, Properties
from inturn.wire.limits import CALLBACK_KEPT_MS, MAILBOX_BYTES, MAX_WAITERS_PER_MAILBOX

_FULL = "This partition's mailboxes are full. Try again later."
_NOT_KEPT = orjson.dumps(
    {"refused": "conflict", "error": "The callback went to its waiter. The mailboxes were too full to keep it."}
).decode()
# Nobody waits for an answer to be discarded, so many share one commit.
_DISCARD_EVERY_MS = 1_000


class Callbacks:
    def __init__(self, state: State, effects: Effects, outcomes: Outcomes) -> None:
        self._boxes = state.mailboxes
        self._effects = effects
        self._outcomes = outcomes
        self.timers = Timers()
        # Until the owner has caught up, only the mailboxes that it opened itself can time out.
        self._opened_here: set[str] | None = set()
        # The size of each whole answer that this owner sent to a waiter, oldest first.
        self._sent: OrderedDict[str, int] = OrderedDict()
        self._sent_bytes = 0

    def caught_up(self) -> None:
        """Start the clocks only now: a callback that came during downtime was not late."""
        self._opened_here = None
        for key in (*self._boxes.answers, *self._boxes.waiting):
            self._set_timer(key)

    def expect(self, key: str, address: Address, timeout: int, now: int) -> None:
        waiters = self._boxes.waiting.get(key, ())
        if key in self._boxes.answers:
            self._effects.reply(address, self._boxes.answers[key].text.encode())
        elif address in waiters:
            return
        elif len(waiters) >= MAX_WAITERS_PER_MAILBOX:
            self._effects.refuse(address, "busy", f"A callback can have {MAX_WAITERS_PER_MAILBOX} waiters.")
        elif self._boxes.bytes >= 2 * MAILBOX_BYTES:
            self._effects.refuse(address, "busy", _FULL)
        else:
            if self._opened_here is not None and not waiters:
                self._opened_here.add(key)
            self._boxes.expect(key, address, now + timeout)
            self._set_timer(key)

    def withdraw(self, key: str, address: Address | None) -> None:
        if address and address in self._boxes.waiting.get(key, ()):
            self._boxes.withdraw(key, address)
            self._set_timer(key)

    def deliver(self, callback: CallbackArrived, now: int) -> None:
        key, boxes = callback.key, self._boxes
        first = key not in boxes.answers
        if first:
            self._make_room()
            waiters = list(boxes.waiting.get(key, ()))
            if not waiters and boxes.bytes >= MAILBOX_BYTES:
                self._outcomes.dead_letter_message(key, callback.body, Properties(callback.content_type), _FULL, now)
                self._effects.refuse(callback.address, "busy", _FULL)
                return
            answer = write_answer(key, callback.body, callback.content_type)
            for address in waiters:
                self._effects.reply(address, answer)
                boxes.withdraw(key, address)
            boxes.keep(key, answer.decode(), now + CALLBACK_KEPT_MS)
            if waiters and len(answer) > len(_NOT_KEPT):
                self._sent[key] = len(answer)
                self._sent_bytes += len(answer)
            self._set_timer(key)
        self._effects.reply(callback.address, orjson.dumps({"first": first}))

    def tick(self, now: int) -> None:
        boxes = self._boxes
        for key in list(self.timers.due(now)):
            if key in boxes.answers:
                boxes.discard(key)
                self._sent_bytes -= self._sent.pop(key, 0)
            for address, deadline in list(boxes.waiting.get(key, {}).items()):
                if deadline <= now:
                    self._effects.reply(address, write_answer(key, None))
                    boxes.withdraw(key, address)
            self._set_timer(key)

    def _make_room(self) -> None:
        boxes = self._boxes
        while boxes.bytes >= MAILBOX_BYTES and self._sent_bytes > MAILBOX_BYTES // 4:
            key, size = self._sent.popitem(last=False)
            self._sent_bytes -= size
            until = boxes.answers[key].kept_until
            boxes.discard(key)
            boxes.keep(key, _NOT_KEPT, until)

    def _set_timer(self, key: str) -> None:
        if key in self._boxes.answers:
            until = self._boxes.answers[key].kept_until
            self.timers.set(key, until + -until % _DISCARD_EVERY_MS)
        elif key in self._boxes.waiting and (self._opened_here is None or key in self._opened_here):
            self.timers.set(key, min(self._boxes.waiting[key].values()))
        else:
            self.timers.clear(key)
