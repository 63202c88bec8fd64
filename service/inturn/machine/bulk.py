"""Requests about many jobs at once: finding, counting and cancelling them.

Such a request can overtake jobs that the broker has confirmed. So it sends a probe through the jobs queue, and is
answered when that is back, or else after a while with `unread` set. A cancel goes through the jobs at hand a few
thousand at a time, and until it is over no match is admitted or begins.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from inturn.machine.admission import Admission
from inturn.machine.effects import Effects
from inturn.machine.inquiries import PROBE_WAIT_MS
from inturn.machine.scheduler import LaneScheduler
from inturn.machine.state import State
from inturn.machine.state.bulk_cancels import Selector
from inturn.machine.state.changes import split_ident
from inturn.machine.views import View, Views, state_of
from inturn.wire.control import CancelWhere, Find
from inturn.wire.envelope import Address
from inturn.wire.internal import Probe, outgoing

CANCEL_WAIT_MS = 10_000
_PER_TICK = 2_000


class _Match(NamedTuple):
    key: str
    job_id: str
    has_begun: bool = False


class _Question(NamedTuple):
    address: Address
    request: Find | Selector
    until: int


@dataclass(slots=True)
class _Count:
    address: Address
    selector: Selector
    matches: Iterator[_Match | None]
    unread: bool
    count: int = 0


@dataclass(slots=True)
class _Progress:
    matches: Iterator[_Match | None] | None
    """None once all the jobs at hand have been looked at."""
    answer_by: int
    has_read: bool = False


class BulkRequests:
    def __init__(
        self, state: State, effects: Effects, admission: Admission, scheduler: LaneScheduler, views: Views, place: View
    ) -> None:
        self._state = state
        self._cancels = state.bulk_cancels
        self._effects = effects
        self._admission = admission
        self._scheduler = scheduler
        self._views = views
        self._place = place
        # Both by the seqno of their probe. A question is not journaled, since its sender asks again.
        self._questions: dict[int, _Question] = {}
        self._progress: dict[int, _Progress] = {}
        self._counts: deque[_Count] = deque()

    def take_over(self, now: int) -> None:
        for seqno, cancel in self._cancels.by_seqno.items():
            # One that was answered had gone through all that was at hand, and later jobs are not its business.
            matches = None if cancel.is_answered else self._matches(cancel.selector)
            self._progress[seqno] = _Progress(matches, now + CANCEL_WAIT_MS)

    def find(self, query: Find, address: Address | None, now: int) -> None:
        self._ask(address, query, now + PROBE_WAIT_MS)

    def cancel_where(self, request: CancelWhere, address: Address | None, now: int) -> None:
        selector = Selector.of(request)
        if request.expires is not None and now > request.expires:
            self._effects.answer(address, self._place | {"expired": True})
        elif request.dry_run:
            self._ask(address, selector, now + CANCEL_WAIT_MS)
        else:
            seqno = self._send_probe()
            self._cancels.put(seqno, selector, address, 0, False)
            self._progress[seqno] = _Progress(self._matches(selector), now + CANCEL_WAIT_MS)

    def probe_returned(self, probe: int, now: int) -> None:
        for seqno in [seqno for seqno in self._questions if seqno <= probe]:
            self._answer(seqno, now, unread=False)
        for seqno in [seqno for seqno in self._progress if seqno <= probe]:
            self._progress[seqno].has_read = True
            self._conclude(seqno, now)

    def earliest(self) -> int | None:
        times = [question.until for question in self._questions.values()]
        for seqno, progress in self._progress.items():
            if not self._cancels.by_seqno[seqno].is_answered:
                times.append(0 if progress.matches else progress.answer_by)
        return 0 if self._counts else min(times, default=None)

    def tick(self, now: int) -> None:
        for seqno in [seqno for seqno, question in self._questions.items() if question.until <= now]:
            self._answer(seqno, now, unread=True)
        if self._counts:
            self._count_some(self._counts[0])
        for seqno, progress in list(self._progress.items()):
            if progress.matches:
                self._cancel_some(seqno, progress, progress.matches, now)
            self._conclude(seqno, now)

    def _ask(self, address: Address | None, request: Find | Selector, until: int) -> None:
        if address:
            self._questions[self._send_probe()] = _Question(address, request, until)

    def _send_probe(self) -> int:
        seqno = self._state.seqnos.next()
        self._effects.send(outgoing("jobs", "", Probe(seqno, "jobs")))
        return seqno

    def _answer(self, seqno: int, now: int, *, unread: bool) -> None:
        address, request, _ = self._questions.pop(seqno)
        if isinstance(request, Find):
            self._effects.answer(address, self._place | {"jobs": self._views.find(request, now), "unread": unread})
        else:
            self._counts.append(_Count(address, request, self._matches(request), unread))

    def _count_some(self, count: _Count) -> None:
        some = list(islice(count.matches, 5 * _PER_TICK))
        count.count += len(some) - some.count(None)
        if not some:
            report = {"count": count.count, "unchecked": self._unchecked(count.selector), "unread": count.unread}
            self._effects.answer(self._counts.popleft().address, self._place | report)

    def _cancel_some(self, seqno: int, progress: _Progress, matches: Iterator[_Match | None], now: int) -> None:
        seen = count = 0
        for match in islice(matches, _PER_TICK):
            seen += 1
            if match and match.has_begun:
                self._scheduler.cancel_begun(match.key, self._state.lanes.active[match.key], now)
            elif match:
                self._admission.cancel_pending(match.key, match.job_id, now, log=False)
            count += match is not None
        if count:
            self._cancels.add_to_count(seqno, count)
        if seen < _PER_TICK:
            progress.matches = None

    def _conclude(self, seqno: int, now: int) -> None:
        progress, cancel = self._progress[seqno], self._cancels.by_seqno[seqno]
        if progress.matches:
            return
        if not cancel.is_answered and (progress.has_read or now >= progress.answer_by):
            report = {"count": cancel.count, "unchecked": self._unchecked(cancel.selector)}
            report["unread"] = not progress.has_read
            self._effects.answer(cancel.address, self._place | report, must_arrive=True)
            self._cancels.put(seqno, cancel.selector, None, cancel.count, True)
        if progress.has_read:
            if cancel.count:
                self._effects.log("info", "jobs_cancelled", job=cancel.selector.name, count=cancel.count)
            self._cancels.end(seqno)
            del self._progress[seqno]

    def _unchecked(self, selector: Selector) -> int:
        if not selector.digests or selector.state not in (None, "scheduled"):
            return 0
        stubs = (stub for stub in self._state.delays.all_stubs() if stub.digests is None)
        return sum(selector.takes_name(stub.name) and selector.key in (None, stub.key) for stub in stubs)

    def _matches(self, selector: Selector) -> Iterator[_Match | None]:
        """An item for each job that it looks at. The state may move on between two of them.

        A job that comes due meanwhile is still found, as the lanes come last.
        """
        lanes, delays = self._state.lanes, self._state.delays
        for key in [selector.key] if selector.key else list(lanes.active):
            active = lanes.active.get(key)
            is_match = active and not active.cancelled and selector.takes(key, active.job, state_of(active))
            yield _Match(key, active.job.id, has_begun=True) if active and is_match else None
        for ident in list(delays.stubs) if selector.state in (None, "scheduled") else ():
            stub, (key, job_id) = delays.stub(ident), split_ident(ident)
            is_candidate = stub and selector.key in (None, key) and selector.takes_name(stub.name)
            yield _Match(key, job_id) if stub and is_candidate and selector.takes_digests(stub.digests or "") else None
        if selector.state in (None, "queued"):
            # By lot id, a byte for each place that says whether it matches.
            in_lots: dict[str, bytes] = {}
            for key in [selector.key] if selector.key else list(lanes.keys_with_queues()):
                for job_id in lanes.queued_ids(key):
                    yield _Match(key, job_id) if self._takes_queued(selector, key, job_id, in_lots) else None

    def _takes_queued(self, selector: Selector, key: str, job_id: str, in_lots: dict[str, bytes]) -> bool:
        overflow = self._state.overflow
        if not ((entry := overflow.entries.find(key, job_id)) and (summary := overflow.lots[entry.lot].summary)):
            job = self._state.lanes.queued(key, job_id)
            return job is not None and selector.takes(key, job, "queued")
        if summary.lot_id not in in_lots:
            in_lots[summary.lot_id] = bytes(
                selector.takes_name(summary.kind(place).name) and selector.takes_digests(digests)
                for place, digests in enumerate(summary.digests.split(" "))
            )
        return bool(in_lots[summary.lot_id][entry.place])
