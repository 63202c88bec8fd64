"""Callbacks and their waiters. A waiter gets the first callback, and a stream each different one, in order.

They stay readable for a while, and for as long as a stream is open.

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
from inturn.wire.envelope import Address, Properties, job_address
from inturn.wire.internal import numbered
from inturn.wire.limits import (
    CALLBACK_KEPT_MS,
    MAILBOX_BYTES,
    MAX_STREAM,
    MAX_STREAM_BYTES,
    MAX_WAITERS_PER_MAILBOX,
    MB,
)
from inturn.wire.scratch import Text

_FULL = "This partition's mailboxes are full. Try again later."
_TOO_LONG = f"A mailbox takes {MAX_STREAM:,} different callbacks, and {MAX_STREAM_BYTES // MB} MB of them."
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
        for key in (*self._boxes.answers, *self._boxes.waiting, *self._boxes.streams):
            self._set_timer(key)

    def expect(self, key: str, address: Address, timeout: int, now: int, *, many: bool = False) -> None:
        boxes = self._boxes
        waiters = (boxes.streams if many else boxes.waiting).get(key, ())
        if key in boxes.answers and not many:
            self._effects.reply(address, boxes.answers[key].text.encode())
        elif address in waiters:
            return
        elif len(waiters) >= MAX_WAITERS_PER_MAILBOX:
            self._refuse(address, f"A callback can have {MAX_WAITERS_PER_MAILBOX} waiters.", many)
        elif boxes.bytes >= 2 * MAILBOX_BYTES:
            self._refuse(address, _FULL, many)
        else:
            if self._opened_here is not None and key not in boxes.waiting and key not in boxes.streams:
                self._opened_here.add(key)
            (boxes.open_stream if many else boxes.expect)(key, address, now + timeout)
            if many:
                self._sent_bytes -= self._sent.pop(key, 0)
                for number, answer in enumerate(boxes.all_answers(key), 1):
                    self._send_to_stream(address, number, answer.encode())
            self._set_timer(key)

    def withdraw(self, key: str, address: Address | None, now: int) -> None:
        if address and address in self._boxes.waiting.get(key, ()):
            self._boxes.withdraw(key, address)
        elif address and address in self._boxes.streams.get(key, ()):
            self._close_stream(key, address, now)
        self._set_timer(key)

    def deliver(self, callback: CallbackArrived, now: int) -> None:
        key, boxes = callback.key, self._boxes
        answer, earlier = write_answer(key, callback.body, callback.content_type), boxes.all_answers(key)
        if (text := answer.decode()) not in earlier:
            if not earlier:
                self._make_room()
            why_not, is_unread = self._why_no_room(key, earlier), bool(earlier) and key not in boxes.streams
            if is_unread:
                remedy = "a wait gets only the first callback, unless it is opened with many=True"
                self._effects.log("warning", "callback_unread", mailbox=key, remedy=remedy)
            if why_not is None:
                if earlier:
                    boxes.keep_later(key, text)
                    boxes.keep_until(key, now + CALLBACK_KEPT_MS)
                else:
                    self._keep_first(key, answer, now)
                for address in boxes.streams.get(key, ()):
                    self._send_to_stream(address, len(earlier) + 1, answer)
                self._set_timer(key)
            elif not is_unread:
                self._outcomes.dead_letter_message(key, callback.body, Properties(callback.content_type), why_not, now)
                self._effects.refuse(callback.address, "busy", why_not)
                return
        self._effects.reply(callback.address, orjson.dumps({"first": not earlier}))

    def tick(self, now: int) -> None:
        boxes = self._boxes
        for key in list(self.timers.due(now)):
            for address, deadline in list(boxes.streams.get(key, {}).items()):
                if deadline <= now:
                    self._send_to_stream(address, len(boxes.all_answers(key)) + 1, write_answer(key, None))
                    self._close_stream(key, address, now)
            if key in boxes.answers and key not in boxes.streams and boxes.answers[key].kept_until <= now:
                boxes.discard(key)
                self._sent_bytes -= self._sent.pop(key, 0)
            for address, deadline in list(boxes.waiting.get(key, {}).items()):
                if deadline <= now:
                    self._effects.reply(address, write_answer(key, None))
                    boxes.withdraw(key, address)
            self._set_timer(key)

    def _why_no_room(self, key: str, earlier: list[Text]) -> str | None:
        boxes = self._boxes
        if len(earlier) >= MAX_STREAM or sum(map(len, earlier)) >= MAX_STREAM_BYTES:
            return _TOO_LONG
        most = 2 * MAILBOX_BYTES if key in boxes.streams else MAILBOX_BYTES
        return _FULL if key not in boxes.waiting and boxes.bytes >= most else None

    def _keep_first(self, key: str, answer: bytes, now: int) -> None:
        boxes = self._boxes
        waiters = list(boxes.waiting.get(key, ()))
        for address in waiters:
            self._effects.reply(address, answer)
            boxes.withdraw(key, address)
        boxes.keep(key, answer.decode(), now + CALLBACK_KEPT_MS)
        if waiters and key not in boxes.streams and len(answer) > len(_NOT_KEPT):
            self._sent[key] = len(answer)
            self._sent_bytes += len(answer)

    def _close_stream(self, key: str, address: Address, now: int) -> None:
        self._boxes.close_stream(key, address)
        if key in self._boxes.answers:
            self._boxes.keep_until(key, now + CALLBACK_KEPT_MS)

    def _send_to_stream(self, address: Address, number: int, answer: bytes) -> None:
        match orjson.loads(address):
            case [key, job_id, series]:
                address = job_address(key, job_id, numbered(series, number))
        self._effects.reply(address, b'%b,"number":%d}' % (answer[:-1], number))

    def _refuse(self, address: Address, why: str, many: bool) -> None:
        if many:
            self._send_to_stream(address, 1, orjson.dumps({"refused": "busy", "error": why}))
        else:
            self._effects.refuse(address, "busy", why)

    def _make_room(self) -> None:
        boxes = self._boxes
        while boxes.bytes >= MAILBOX_BYTES and self._sent_bytes > MAILBOX_BYTES // 4:
            key, size = self._sent.popitem(last=False)
            self._sent_bytes -= size
            until = boxes.answers[key].kept_until
            boxes.discard(key)
            boxes.keep(key, _NOT_KEPT, until)

    def _set_timer(self, key: str) -> None:
        boxes = self._boxes
        deadlines = [*boxes.waiting.get(key, {}).values(), *boxes.streams.get(key, {}).values()]
        if deadlines and (self._opened_here is None or key in self._opened_here):
            self.timers.set(key, min(deadlines))
        elif key in boxes.answers and not deadlines:
            until = boxes.answers[key].kept_until
            self.timers.set(key, until + -until % _DISCARD_EVERY_MS)
        else:
            self.timers.clear(key)
