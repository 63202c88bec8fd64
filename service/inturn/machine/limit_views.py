"""Limits as users see them: a listing, and the reason why a job waits."""

from collections.abc import Iterable
from heapq import nsmallest
from itertools import islice
from typing import Any

import orjson

from inturn.machine.effects import Effects
from inturn.machine.limiter import Limiter
from inturn.machine.permits import Permits
from inturn.machine.state import State
from inturn.machine.state.limiters import Usage
from inturn.wire.control import ListLimits
from inturn.wire.envelope import Address, Outgoing
from inturn.wire.internal import outgoing
from inturn.wire.permits import HELD_BY, LIMITER_KEY, OWN_LIMIT, Explain, Need, Needs, waiting_for
from inturn.wire.status import LISTED_JOBS
from inturn.wire.times import format_instant

View = dict[str, Any]

_HOLDERS_NAMED = 5


class LimitViews:
    def __init__(self, state: State, effects: Effects, permits: Permits, limiter: Limiter) -> None:
        self._state = state.limiter
        self._effects = effects
        self._permits = permits
        self._limiter = limiter

    def answer(self, address: Address, key: str, view: View) -> None:
        """Send a status. That of a job which waits for a permit goes by the limiter, which knows who holds it."""
        needs, (queue, correlation_id, *of_a_job) = self._permits.awaited_by(key), orjson.loads(address)
        if not needs or of_a_job or not _shows_reason(view, reason := waiting_for(needs)):
            self._effects.answer(address, view)
            return
        message = Explain(orjson.dumps(view, default=tuple).decode(), reason, needs, queue, correlation_id)
        self._effects.send_once(outgoing("control", LIMITER_KEY, message))

    def explain(self, message: Explain, now: int) -> None:
        text = message.view.encode()
        if reason := self._who_is_in_the_way(message.needs, now):
            # As text, since a memo or a result in it may hold numbers that would not survive being read.
            field = b'"reason":%b'
            text = text.replace(field % orjson.dumps(message.reason), field % orjson.dumps(reason))
        self._effects.send_once(Outgoing.of("reply", message.queue, text, correlation_id=message.correlation_id))

    def listing(self, query: ListLimits) -> list[View]:
        """This partition's part: its own waiters, and if it has the limiter, all the holders."""
        needs: dict[tuple[str, str], dict[bool, Need]] = {}
        waiters = list(self._permits.waiters())
        used = [usage.need for usage in self._state.usage.values()]
        for need in [*used, *(need for kind, _, _ in waiters for need in kind.needs)]:
            name = need.limit.removeprefix(OWN_LIMIT)
            if query.name in (None, name) and f"{need.limit} {need.value}" > query.after:
                needs.setdefault((need.limit, need.value), {})[bool(need.period)] = need
        first = nsmallest(query.limit, needs, key=" ".join)
        views = {each: self._view(needs[each].values()) for each in first}
        for kind, count, jobs in waiters:
            for view in filter(None, map(views.get, {(need.limit, need.value) for need in kind.needs})):
                view["waiting"] += count
                listed = islice(jobs, LISTED_JOBS - len(view["waiters"]))
                view["waiters"] += [{"key": key, "id": job_id, "job": kind.job} for key, job_id in listed]
        return list(views.values())

    def _view(self, needs: Iterable[Need]) -> View:
        view: View = {"waiting": 0, "waiters": []}
        for need in needs:
            usage = self._state.usage.get(need.counter) or Usage(need)
            name = need.limit.removeprefix(OWN_LIMIT)
            view |= {"name": name, "own": name != need.limit, "value": need.value or None}
            if usage.slowed_until:
                view["slowed_until"] = format_instant(usage.slowed_until)
            if need.period:
                view |= {"rate": need.most, "period": need.period / 1000}
                view["attempts"] = usage.recent_count + len(usage.holders)
            else:
                asks = [self._state.held[token].ask for token in islice(usage.holders, LISTED_JOBS)]
                holders = [{"key": ask.key, "id": ask.job_id or None, "job": ask.job} for ask in asks]
                view |= {"concurrency": need.most, "held": len(usage.holders), "holders": holders}
        return view

    def _who_is_in_the_way(self, needs: Needs, now: int) -> str | None:
        causes = [self._cause(need, now) for need in needs if self._limiter.is_busy(need, now)]
        return "waiting for a permit: " + "; ".join(dict.fromkeys(causes)) if causes else None

    def _cause(self, need: Need, now: int) -> str:
        usage = self._state.usage.get(need.counter) or Usage(need)
        if usage.slowed_until > now:
            return f"{need.title}, which a RetryAfter holds back until {format_instant(usage.slowed_until)}"
        if need.period:
            return f"{need.title}, which allows {need.most:,} in {need.period / 1000:g} s"
        asks = [self._state.held[token].ask for token in islice(usage.holders, _HOLDERS_NAMED)]
        names = [f'key "{ask.key}" ({ask.job})' for ask in asks]
        names += [f"{more:,} more"] if (more := len(usage.holders) - len(names)) else []
        return f"{need.title}{HELD_BY}{', '.join(names)}" if names else need.title


def _shows_reason(view: View, reason: str) -> bool:
    return any(each and each.get("reason") == reason for each in (view, view.get("running")))
