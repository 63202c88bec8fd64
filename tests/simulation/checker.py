"""Judges a run from its ledger. Each check yields what it finds broken."""

from collections import Counter, defaultdict
from itertools import combinations, pairwise
from math import inf

from tests.replay.judge import faults
from tests.replay.programs import generate
from tests.replay.steps import JOB as GENERATED
from tests.simulation.jobs import LIMIT

# A thawed process needs a few passes of its loop to notice that its lease is over. They take no virtual time.
_THAW = 1e-5


def violations(ledger, dead_ids):
    checker = Checker(ledger, dead_ids)
    names = ("lost", "reordered", "overlap", "fence", "repeated", "twice", "early", "cleanup", "callback", "limit")
    return [f"{name}: {finding}" for name in (*names, "replay") for finding in getattr(checker, name)()]


class Checker:
    def __init__(self, ledger, dead_ids):
        self._ledger, self._dead_ids = ledger, dead_ids
        self._by_key, self._by_job = defaultdict(list), defaultdict(list)
        for span in ledger.spans:
            self._by_key[span.key].append(span)
            self._by_job[span.job_id].append(span)

    def lost(self):
        for order in self._ledger.orders:
            outcome, spans = order.outcome, self._by_job[order.id]
            if outcome is None:
                if order.confirmed:
                    yield f"{order} never ended"
            elif order.job == GENERATED:
                if outcome.state == "failed" and order.id not in self._dead_ids:
                    yield f"{order} left no dead letter"
            elif outcome.state == "succeeded":
                numbers = {span.number for span in spans if span.completed}
                # Only an at-most-once step may be given up without having run.
                if not numbers >= set(outcome.result or ()) or (not numbers and order.job != "once"):
                    yield f"{order} succeeded without its steps"
            elif outcome.state == "failed":
                if order.id not in self._dead_ids:
                    yield f"{order} left no dead letter"
                if outcome.error != "on purpose" and not _was_given_up(order):
                    yield f"{order} failed"
            elif outcome.state != "cancelled" or not order.cancel_asked:
                yield f"{order} ended though nobody asked"

    def reordered(self):
        place = {order.id: n for n, order in enumerate(self._ledger.orders) if not order.delay and not order.urgent}
        for key, spans in self._by_key.items():
            turns = [after.job_id for before, after in pairwise([None, *spans]) if not _same_job(before, after)]
            if len(turns) != len(set(turns)):
                yield f"the jobs of {key} took turns: {turns}"
            in_line = [place[job_id] for job_id in turns if job_id in place]
            if in_line != sorted(in_line):
                yield f"the jobs of {key} ran as {turns}"

    def overlap(self):
        for spans in self._by_key.values():
            for earlier, later in combinations(spans, 2):
                if earlier.fence != later.fence and later.began < self._end_of(earlier):
                    thaw = self._thaw_after(earlier.worker, later.began)
                    if thaw is None or self._end_of(earlier) > thaw + _THAW:
                        yield f"{earlier} and {later}"

    def fence(self):
        for spans in self._by_key.values():
            for earlier, later in pairwise(spans):
                same_run = _same_job(earlier, later) and earlier.worker == later.worker
                if later.fence < earlier.fence or (later.fence == earlier.fence and not same_run):
                    yield f"{later} after {earlier}"

    def repeated(self):
        for seen in self._ledger.returns:
            span = self._ledger.spans[seen.span]
            # A process that wakes after its lease may believe a confirm that came too late.
            if any(who == seen.worker and abs(seen.at - thaw) < _THAW for who, _, thaw in self._ledger.freezes):
                continue
            for again in self._by_job[span.job_id]:
                if again.step == span.step and again.number > span.number:
                    yield f"{span} was recorded at {seen.at}, yet {again}"

    def twice(self):
        runs = Counter(span.job_id for span in self._ledger.spans if span.step == "once")
        yield from (f"the at-most-once step of {job_id} ran {n} times" for job_id, n in runs.items() if n > 1)

    def early(self):
        for order in self._ledger.orders:
            yield from (f"{span} of {order}" for span in self._by_job[order.id] if span.clock < order.not_before)

    def cleanup(self):
        for order in self._ledger.orders:
            spans = self._by_job[order.id]
            if order.job != "guarded" or not spans or not order.outcome or _was_given_up(order):
                continue
            if order.cancelled_asleep and order.outcome.state != "cancelled":
                yield f"{order} ignored its cancel"
            if spans[-1].step != "unlock" or not any(span.step == "unlock" and span.completed for span in spans):
                yield f"{order} ran {spans}"

    def callback(self):
        yield from (f"a waiter got the {text} one" for text in self._ledger.callbacks if text != "first")

    def limit(self):
        jobs = [self._by_job[order.id] for order in self._ledger.orders if order.job == "limited"]
        terms = [(spans[0].began, spans[-1].began) for spans in jobs if spans]
        for began, _ in terms:
            if (running := sum(first <= began <= last for first, last in terms)) > LIMIT:
                yield f"{running} limited jobs were under way at {began}"

    def replay(self):
        for order in (order for order in self._ledger.orders if order.job == GENERATED):
            outcome, program = order.outcome, generate(order.args["seed"])
            ending = (outcome.state, outcome.result, outcome.error) if outcome and not _was_given_up(order) else ()
            for fault in faults(program, self._ledger.trails[order.id], *ending):
                yield f"{order.id} (program {program.seed}): {fault}"

    def _end_of(self, span):
        return self._ledger.deaths.get(span.worker, inf) if span.ended is None else span.ended

    def _thaw_after(self, worker, moment):
        freezes = self._ledger.freezes
        return next((thaw for who, froze, thaw in freezes if who == worker and froze <= moment <= thaw), None)


def _same_job(one, other):
    return one is not None and one.job_id == other.job_id


def _was_given_up(order):
    return "vanished 5 times" in (order.outcome.error or "")
