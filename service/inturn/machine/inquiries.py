"""Requests about a job or a key, which can overtake the jobs they ask about.

A request for something the owner has not seen waits for a probe through the jobs queue. If the probe
comes back, the backlog has passed and the answer is certain. If it takes too long the answer says that
the job may be unread, and a cancel stays on record until the probe does come back.
"""

from itertools import takewhile
from typing import NamedTuple

from inturn.machine.admission import Admission
from inturn.machine.effects import Effects
from inturn.machine.limit_views import LimitViews
from inturn.machine.outcomes import Outcomes
from inturn.machine.signals import has_had
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.state.waiters import Inquiry
from inturn.machine.timers import Timers
from inturn.machine.views import Views
from inturn.wire.internal import Probe, outgoing
from inturn.wire.limits import MAX_INQUIRIES

PROBE_WAIT_MS = 500
_MOST_AWAITING_LOTS = 20
_LOTS = "lots"
_FOR_OUTCOME = ("result", "latest_result")
# These stay on record until their job has been read, or is known not to exist.
_LASTING = ("cancel", "signal")
_UNREAD = "the partition has a backlog in the broker, and the job, if it was submitted, is in it"


class _AwaitingLots(NamedTuple):
    inquiry: Inquiry
    unread: bool
    until: int


class Inquiries:
    def __init__(
        self, state: State, effects: Effects, outcomes: Outcomes, admission: Admission, views: Views, limits: LimitViews
    ) -> None:
        self._state = state
        self._waiters = state.waiters
        self._effects = effects
        self._outcomes = outcomes
        self._admission = admission
        self._views = views
        self._limits = limits
        self._probe: int | None = None
        self._awaited_since: int | None = None
        self.timers = Timers()
        # Questions whose answer waits for bodies from the overflow queue. If they are lost, their senders ask again.
        self._awaiting_lots: list[_AwaitingLots] = []

    def take_over(self, now: int) -> int:
        """Returns the seqno of a probe that is behind the whole backlog."""
        for seqno, inquiry in self._waiters.inquiries.items():
            self._start_clock(seqno, inquiry, now)
        return self._send_probe(None)

    def ask(self, inquiry: Inquiry, now: int, *, force: bool = False, in_order: bool = False) -> None:
        """`force` is not kept with a cancel that has to wait, since its job cannot have begun.

        One that is `in_order` came through the jobs queue, so any replacement that is unread was sent after it.
        """
        op, key, job_id, address, _ = inquiry
        ident = ident_of(key, job_id or "")
        is_known = job_id is not None and self._is_known(key, job_id)
        if job_id and is_known and op == "cancel":
            self._admission.cancel(key, job_id, now, force=force)
        # A job that has been replaced before may have another replacement in the backlog.
        may_be_replaced = op == "latest_result" or (ident in self._state.tokens.latest and not in_order)
        if op == "signal" and job_id and self._admission.is_live(key, job_id, ident):
            may_be_replaced = False
        if may_be_replaced and op == "result":
            op = "latest_result"
            inquiry = inquiry._replace(op=op)
        if is_known and not may_be_replaced:
            self._settle(inquiry, now)
        elif len(self._waiters.inquiries) >= MAX_INQUIRIES:
            self._drop_unclaimed_signal(inquiry)
            self._effects.refuse(address, "busy", "Too many requests are waiting for this partition's backlog.")
        elif address or op in _LASTING:
            if op == "result" and address:
                self._outcomes.watch(ident, address)
            seqno = self._state.seqnos.next()
            self._waiters.inquire(seqno, inquiry)
            self._start_clock(seqno, inquiry, now)
            if self._probe is None:
                self._send_probe(now)
            elif op == "cancel":
                # The next probe would be behind jobs that are submitted after the cancel's answer.
                self._effects.send(outgoing("jobs", "", Probe(self._state.seqnos.next(), "jobs")))

    def probe_returned(self, probe: int, now: int) -> None:
        inquiries = self._waiters.inquiries
        for seqno in list(takewhile(lambda seqno: seqno < probe, inquiries)):
            inquiry = inquiries[seqno]
            self._waiters.settle(seqno)
            self.timers.clear(str(seqno))
            if inquiry.op != "result":
                self._settle(inquiry, now)
            elif inquiry.job_id and not self._is_known(inquiry.key, inquiry.job_id):
                self._give_up_watching(inquiry, inquiry.job_id)
        if probe == self._probe:
            self._probe = None
            if inquiries:
                self._send_probe(now)

    def lot_fetched(self) -> None:
        if self._awaiting_lots:
            self.timers.set(_LOTS, 0)

    def tick(self, now: int) -> None:
        for name in self.timers.due(now):
            if name == _LOTS:
                awaiting, self._awaiting_lots = self._awaiting_lots, []
                for each in awaiting:
                    self._answer(each.inquiry, now, unread=each.unread, until=each.until)
                continue
            inquiry = self._waiters.inquiries[seqno := int(name)]
            self._answer(inquiry, now, unread=True)
            if inquiry.op in _LASTING:
                self._waiters.inquire(seqno, inquiry._replace(address=None))
            else:
                self._waiters.settle(seqno)

    def _settle(self, inquiry: Inquiry, now: int) -> None:
        """All that it may have overtaken has been read."""
        op, key, job_id, address, _ = inquiry
        ident = ident_of(key, job_id or "")
        self._drop_unclaimed_signal(inquiry)
        if op == "signal" and job_id and not has_had(self._state, key, job_id, inquiry.token):
            if past := self._state.recent.outcomes.get(ident):
                self._effects.refuse(address, "conflict", f'Job "{job_id}" of key "{key}" has ended: {past.state}.')
            else:
                self._not_found(inquiry)
        elif not (op in _FOR_OUTCOME and job_id and self._is_known(key, job_id)):
            self._answer(inquiry, now, unread=False)
        elif ident in self._state.recent.outcomes:
            self._outcomes.repeat(key, job_id, address)
        elif address:
            self._outcomes.watch(ident, address)

    def _drop_unclaimed_signal(self, inquiry: Inquiry) -> None:
        """Only its own, as a later one may be for a job that has been submitted since."""
        early, key, job_id = self._state.early_signals, inquiry.key, inquiry.job_id or ""
        is_kept = inquiry.op == "signal" and early.has(ident := ident_of(key, job_id), inquiry.token)
        if is_kept and not self._admission.is_live(key, job_id, ident):
            early.drop(ident, inquiry.token)

    def _is_known(self, key: str, job_id: str) -> bool:
        ident = ident_of(key, job_id)
        return ident in self._state.recent.outcomes or self._admission.is_live(key, job_id, ident)

    def _start_clock(self, seqno: int, inquiry: Inquiry, now: int) -> None:
        if inquiry.address and inquiry.op not in _FOR_OUTCOME:
            if self._awaited_since is None:
                self._awaited_since = now
            # A probe that an earlier request has waited that long for shows what waiting would.
            is_hopeless = self._probe is not None and now - self._awaited_since > PROBE_WAIT_MS
            self.timers.set(str(seqno), now if is_hopeless else now + PROBE_WAIT_MS)

    def _send_probe(self, awaited_since: int | None) -> int:
        self._probe, self._awaited_since = self._state.seqnos.next(), awaited_since
        self._effects.send(outgoing("jobs", "", Probe(self._probe, "jobs")))
        return self._probe

    def _give_up_watching(self, inquiry: Inquiry, job_id: str) -> None:
        ident = ident_of(inquiry.key, job_id)
        # Not there if the job has ended, told its watchers and been forgotten, all within one backlog.
        if inquiry.address in self._waiters.watchers.get(ident, ()):
            self._waiters.unwatch(ident, inquiry.address)
            self._not_found(inquiry)

    def _answer(self, inquiry: Inquiry, now: int, *, unread: bool, until: int | None = None) -> None:
        op, key, job_id, address, _ = inquiry
        if not address:
            return
        views, history, until = self._views, op == "history", until or now + PROBE_WAIT_MS
        views.labels.lacked_a_lot = False
        view = views.key(key, now, history=history) if job_id is None else views.job(key, job_id, now, steps=history)
        may_wait = op not in _LASTING and now < until and len(self._awaiting_lots) < _MOST_AWAITING_LOTS
        if views.labels.lacked_a_lot and may_wait:
            self._awaiting_lots.append(_AwaitingLots(inquiry, unread, until))
            self.timers.set(_LOTS, self._awaiting_lots[0].until)
        elif view:
            if op in _LASTING:
                self._effects.answer(address, view | {"unread": unread}, must_arrive=True)
            else:
                self._limits.answer(address, key, view | {"unread": unread})
        elif unread:
            cancelling = ident_of(key, job_id or "") in self._waiters.cancels
            view = {"key": key, "id": job_id, "state": "queued", "reason": _UNREAD}
            self._effects.answer(address, view | {"unread": True, "cancelling": cancelling}, must_arrive=op in _LASTING)
        else:
            self._not_found(inquiry)

    def _not_found(self, inquiry: Inquiry) -> None:
        error = f'Key "{inquiry.key}" has no job "{inquiry.job_id}", or it ended too long ago to be remembered.'
        self._effects.refuse(inquiry.address, "not_found", error)
