"""The state as users see it, in the shapes of `inturn.wire.status`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heapify, heappop, nlargest, nsmallest
from itertools import chain, islice
from typing import Any

from pydantic_core import to_json

from inturn.machine.leases import Leases
from inturn.machine.outcomes import fragment, steps_of
from inturn.machine.scheduler import LaneScheduler
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of, split_ident
from inturn.machine.state.delays import Stub
from inturn.machine.state.lanes import Active
from inturn.machine.state.recent import PastStep
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.children import children_in, parent_at
from inturn.wire.control import Find, Memos
from inturn.wire.internal import user_signal
from inturn.wire.key_values import KeyValue, shown
from inturn.wire.permits import waiting_for
from inturn.wire.status import FINAL_STATES
from inturn.wire.submission import INTERNAL, Job, meta_of
from inturn.wire.times import format_instant

View = dict[str, Any]

_LISTED = 100
_LISTED_MEMO_BYTES = 256 * 1024
_STUCK_LISTED = 10
# A list shows no result larger than this; the job's own status does.
_LISTED_RESULT_CHARS = 1_000
_SHORT_OF_MEMORY = "waiting for memory: the step results of running jobs fill the worker's budget (--memory)"


class Views:
    def __init__(
        self, state: State, worker: WorkerInfo, leases: Leases, scheduler: LaneScheduler, partition: int
    ) -> None:
        self._state = state
        self._worker = worker
        self._leases = leases
        self._scheduler = scheduler
        self._partition = partition

    def job(self, key: str, job_id: str, now: int, *, steps: bool = False, brief: bool = False) -> View | None:
        state, ident = self._state, ident_of(key, job_id)
        if active := state.lanes.begun(key, job_id):
            return self._begun(key, active, steps, now)
        if job := state.lanes.queued(key, job_id):
            return _queued(key, job, self.why_key_waits(key))
        if stub := state.delays.stub(ident):
            return self._scheduled(stub, now)
        return self._ended(ident, steps, brief) if ident in state.recent.outcomes else None

    def key(self, key: str, now: int, *, history: bool = False, unread: bool = False) -> View:
        state, prefix = self._state, ident_of(key, "")
        active, length, paused = state.lanes.active.get(key), state.lanes.length(key), state.keys.is_held(key)
        reason = self.why_key_waits(key)
        stubs = [stub for ident in _of_key(state.delays.stubs, prefix) if (stub := state.delays.stub(ident))]
        finished = _of_key(reversed(state.recent.details), prefix) if history else ()
        return {
            "key": key,
            "state": state_of(active) if active else "paused" if paused else "queued" if length else "idle",
            "paused": paused,
            "reason": reason if length or paused else None,
            "running": active and self._begun(key, active, history, now),
            "queued": [_queued(key, job, reason) for job in islice(state.lanes.queue_of(key), _LISTED)],
            "queued_count": length,
            "scheduled": [self._scheduled(stub, now) for stub in nsmallest(_LISTED, stubs)],
            "scheduled_count": len(stubs),
            "finished": [self._ended(ident, steps=True, brief=True) for ident in islice(finished, _LISTED)],
            "unread": unread,
            "partition": self._partition,
            "values": _values(state.values.by_key.get(key, {}), now),
            "memo": fragment(state.keys.memos.get(key)),
        }

    def find(self, query: Find, now: int) -> list[View | None]:
        after = query.after
        idents = nsmallest(query.limit, (ident for ident in self._matching(query) if ident > after))
        return [self.job(*split_ident(ident), now, brief=True) for ident in idents]

    def memos(self, query: Memos) -> View:
        memos, prefix, after = self._state.keys.memos, query.prefix, query.after
        keys = sorted(key for key in memos if key > after and key.startswith(prefix))
        page, room = dict[str, object](), _LISTED_MEMO_BYTES
        for key in keys[: query.limit]:
            room -= len(key) + (0 if query.keys_only else len(memos[key].encode()))
            if page and room < 0:
                break
            page[key] = None if query.keys_only else fragment(memos[key])
        return {"memos": page, "more": len(keys) > len(page)}

    def counts(self) -> dict[str, int]:
        lanes = self._state.lanes
        counts = Counter(state_of(active) for active in lanes.active.values() if not _is_internal(active.job.name))
        counts["queued"] += lanes.count - len(lanes.active) + lanes.overflow.count
        counts["scheduled"] = len(self._state.delays.stubs) - self._state.delays.internal
        return counts

    def longest_lanes(self, keys: Iterable[str], count: int = _STUCK_LISTED) -> list[View]:
        length = self._state.lanes.length
        longest = nlargest(count, keys, key=length)
        return [
            {"key": key, "queued": length(key), "reason": self.why_key_waits(key), "diverged": self._has_diverged(key)}
            for key in longest
        ]

    def stuck(self, diverged: Iterable[str], blocked: Iterable[str]) -> list[View]:
        """Diverged keys have places of their own, so that no longer lane can crowd them out."""
        others = (key for key in blocked if not self._has_diverged(key))
        return self.longest_lanes(diverged, _LISTED) + self.longest_lanes(others)

    def blocked_keys(self) -> Iterator[str]:
        active, paused = self._state.lanes.active, self._state.keys.paused
        waiting = (key for key in active if key not in paused and _is_blocking(active[key], self._state, key))
        # A limit moves on by itself.
        blocked = (key for key in waiting if not self._scheduler.permits.awaited_by(key))
        unplaced = (key for _, _, keys in self._scheduler.placement.unplaced() for key in keys)
        return iter(dict.fromkeys(chain(paused, blocked, unplaced)))

    def why_key_waits(self, key: str) -> str:
        keys, lanes = self._state.keys, self._state.lanes
        active = lanes.active.get(key)
        if active and active.diverged:
            return (
                f'job "{active.job.id}" ({active.job.name}) holds the key and has diverged; its error says what to do'
            )
        if forced_job := keys.forced.get(key):
            return f'the key is paused because job "{forced_job}" was cancelled by force; check it and resume the key'
        if failed_job := keys.paused.get(key):
            return f'the key is paused because job "{failed_job}" failed; retry that job or resume the key'
        if keys.is_held(key):
            return "the key is paused" if key in keys.paused else "the app is paused"
        if active:
            return f'job "{active.job.id}" ({active.job.name}) holds the key and is {state_of(active)}'
        if needs := self._scheduler.permits.awaited_by(key):
            return waiting_for(needs)
        if reason := self._why_not_here(key):
            return reason
        if self._scheduler.lacks_its_lot(key):
            return "its first job is missing from the overflow queue; if that was deleted or purged, cancel the job"
        if self._scheduler.is_short_of_memory(key):
            return "waiting for memory: jobs that have begun or wait for a limit fill the worker's budget (--memory)"
        return "waiting for a free worker slot"

    def _why_not_here(self, key: str) -> str | None:
        flow = self._scheduler.flow_of(key)
        return flow and self._scheduler.placement.why_it_waits(flow)

    def _has_diverged(self, key: str) -> bool:
        active = self._state.lanes.active.get(key)
        return active is not None and active.diverged

    def _matching(self, query: Find) -> Iterator[str]:
        state, wanted = self._state, query.state

        def named(name: str) -> bool:
            return name == query.job if query.job else not _is_internal(name)

        for key, active in state.lanes.active.items():
            if wanted in (None, state_of(active)) and named(active.job.name):
                yield ident_of(key, active.job.id)
        if wanted in (None, "queued"):
            yield from islice(self._queued_in_order(query.after, named), query.limit)
        if wanted in (None, "scheduled"):
            yield from (stub.ident for stub in state.delays.all_stubs() if named(stub.name))
        if wanted in FINAL_STATES:
            ended = (ident for ident, past in state.recent.outcomes.items() if past.state == wanted)
            if query.job:
                yield from (ident for ident in ended if (kept := state.recent.detail(ident)) and named(kept.name))
            else:
                yield from (ident for ident in ended if not ident.startswith(INTERNAL))

    def _queued_in_order(self, after: str, named: Callable[[str], bool]) -> Iterator[str]:
        lanes, (first_key, last_id) = self._state.lanes, split_ident(after)
        for key in _in_order([key for key in lanes.keys_with_queues() if key >= first_key]):
            ids = lanes.queued_ids(key)
            for job_id in _in_order([each for each in ids if each > last_id] if key == first_key else ids):
                if (job := lanes.queued(key, job_id)) and named(job.name):
                    yield ident_of(key, job_id)

    def _begun(self, key: str, active: Active, steps: bool, now: int) -> View:
        job, wait = active.job, active.wait
        view: View = {
            "key": key,
            "id": job.id,
            "job": job.name,
            "state": state_of(active),
            "due": format_instant(job.due),
            "started": format_instant(active.started),
            "since": format_instant(active.since),
            "cancelling": active.cancelled,
            "error": wait and wait.error,
            "steps": _steps(steps_of(active)) if steps else [],
            **_labels(job),
            "parent": self._parent_of(key, job.id),
            "children": _children(active),
            "signals": _signals_awaited(active),
        }
        if active.diverged:
            view |= {"diverged": True, "mismatch": active.mismatch, "reason": wait and wait.reason}
        elif wait and wait.diverged:
            view["error"] = None
        if active.fence:
            doing = self._worker.activity_of(key, active.fence) or self._leases.activities.get(active.fence)
            view |= {"worker": active.worker, "step": doing and doing.step}
            if doing and doing.progress:
                view["progress"] = doing.progress
            if doing and doing.reason:
                view["reason"] = doing.reason
        elif wait:
            until = format_instant(wait.until) if wait.until else None
            view |= {"reason": wait.reason, "step": wait.step, "attempt": wait.attempt, "until": until}
            if not active.diverged and (needs := self._scheduler.permits.awaited_by(key)):
                view["reason"] = waiting_for(needs)
            elif wait.until is not None and wait.until <= now and (reason := self._why_not_here(key)):
                view["reason"] = reason
            if self._scheduler.waits_for_memory(key, active, now):
                view["reason"] = _SHORT_OF_MEMORY
        return view

    def _parent_of(self, key: str, job_id: str) -> View | None:
        parents = filter(None, map(parent_at, self._state.waiters.watchers.get(ident_of(key, job_id), ())))
        return next(({"key": parent_key, "id": parent_id} for parent_key, parent_id in parents), None)

    def _scheduled(self, stub: Stub, now: int) -> View:
        (key, job_id), due = split_ident(stub.ident), stub.due
        reason = "delayed" if due > now else "due, but its body or an earlier one's is still in the broker"
        view = {"key": key, "id": job_id, "job": stub.name, "state": "scheduled"}
        return view | {"due": format_instant(due), "reason": reason}

    def _ended(self, ident: str, steps: bool, brief: bool) -> View:
        key, job_id = split_ident(ident)
        view: View = {"key": key, "id": job_id, "state": self._state.recent.outcomes[ident].state}
        detail = self._state.recent.detail(ident)
        if detail is None:
            return view | {"forgotten": True}
        too_long = brief and len(detail.result or "") > _LISTED_RESULT_CHARS
        return view | {
            "job": detail.name,
            "submitter": detail.submitter,
            "started": detail.started and format_instant(detail.started),
            "since": format_instant(detail.ended),
            "result": None if too_long else fragment(detail.result),
            "error": detail.error,
            "steps": _steps(detail.steps or []) if steps else [],
        }


def state_of(active: Active) -> str:
    # A diverged job does not count as running each time that it is tried again.
    return "running" if (active.fence and not active.diverged) or not active.wait else active.wait.state


def _in_order(texts: list[str]) -> Iterator[str]:
    """It is quicker than sorting when only the first few of a million are wanted."""
    heapify(texts)
    while texts:
        yield heappop(texts)


def _is_internal(name: str) -> bool:
    return name.startswith(INTERNAL)


def _is_blocking(active: Active, state: State, key: str) -> bool:
    held = state_of(active)
    return not _is_internal(active.job.name) and (
        held == "retrying" or (held != "running" and state.lanes.length(key) > 0)
    )


def _of_key(idents: Iterable[str], prefix: str) -> Iterator[str]:
    return (ident for ident in idents if ident.startswith(prefix) and "\0" not in ident[len(prefix) :])


def _queued(key: str, job: Job, reason: str) -> View:
    view = {"key": key, "id": job.id, "job": job.name, "state": "queued"}
    return view | {"due": format_instant(job.due) if job.body else None, "reason": reason} | _labels(job)


def _labels(job: Job) -> View:
    # By pydantic, which writes a whole number of any size.
    meta = (given := meta_of(job)) and fragment(to_json(given, inf_nan_mode="strings").decode())
    return {"priority": job.priority, "tenant": job.tenant, "submitter": job.submitter, "meta": meta or None}


def _children(active: Active) -> View | None:
    children = list(children_in(active.records))
    unfinished = [child for signal, child in children if signal not in active.signals]
    listed = [{"key": child.key, "id": child.id} for child in unfinished[:_LISTED]]
    return {"count": len(children), "unfinished": len(unfinished), "waiting_for": listed} if children else None


def _signals_awaited(active: Active) -> list[str]:
    prefix, awaited = user_signal(""), active.wait.signals if active.wait and not active.fence else ()
    return [name.removeprefix(prefix).rpartition(".")[0] for name in awaited if name.startswith(prefix)]


def _values(values: Mapping[str, KeyValue], now: int) -> View:
    return {
        name: {"value": fragment(shown(each.text).decode()), "expires": each.expires and format_instant(each.expires)}
        for name, each in values.items()
        if each.is_current(now)
    }


def _steps(steps: list[PastStep]) -> list[View]:
    return [{"step": name, "state": state, "at": format_instant(at)} for name, state, at in steps]
