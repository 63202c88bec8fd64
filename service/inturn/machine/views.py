"""The state as users see it, in the shapes of `inturn.wire.status`."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from heapq import heapify, heappop, nlargest, nsmallest
from itertools import chain, islice
from typing import Any

from inturn.machine.guards import awaited_signals, name_of_pause
from inturn.machine.labels import JobLabels
from inturn.machine.leases import Leases
from inturn.machine.outcome_messages import fragment
from inturn.machine.outcomes import steps_of
from inturn.machine.scheduler import LaneScheduler
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of, split_ident
from inturn.machine.state.delays import Stub
from inturn.machine.state.digests import value_digests
from inturn.machine.state.lanes import Active
from inturn.machine.state.recent import Detail, PastStep, read_detail
from inturn.machine.stuck import repeated_attempt
from inturn.machine.worker_info import WorkerInfo
from inturn.wire.children import children_in
from inturn.wire.control import Find, ListStuck, Memos, Near
from inturn.wire.key_values import KeyValue, shown
from inturn.wire.labels import LISTED_ARGS, WHOLE_ARGS, for_orjson, read_labels
from inturn.wire.limits import LISTED_RESULT_CHARS, LISTED_STEPS
from inturn.wire.near_keys import nearest
from inturn.wire.permits import waiting_for
from inturn.wire.status import FINAL_STATES
from inturn.wire.submission import INTERNAL, Job
from inturn.wire.times import format_instant

View = dict[str, Any]

_LISTED = 100
_LISTED_MEMO_BYTES = 256 * 1024
_STUCK_LISTED = 10
_STUCK_ERROR_CHARS = 300
# Of each kind, so that a search for near keys takes a partition only milliseconds.
_KEYS_COMPARED = 60_000
_SHORT_OF_MEMORY = "waiting for memory: the step results of running jobs fill the worker's budget (--memory)"


class Views:
    def __init__(
        self,
        state: State,
        worker: WorkerInfo,
        leases: Leases,
        scheduler: LaneScheduler,
        labels: JobLabels,
        partition: int,
    ) -> None:
        self._state = state
        self._worker = worker
        self._leases = leases
        self._scheduler = scheduler
        self._partition = partition
        self.labels = labels

    def job(self, key: str, job_id: str, now: int, *, steps: bool = False, brief: bool = False) -> View | None:
        state, ident, room = self._state, ident_of(key, job_id), LISTED_ARGS if brief else WHOLE_ARGS
        if active := state.lanes.begun(key, job_id):
            return self._begun(key, active, steps, now, room)
        if job := state.lanes.queued(key, job_id):
            return self._queued(key, job, self.why_key_waits(key), room)
        if stub := state.delays.stub(ident):
            return self._scheduled(stub, now, room)
        if ident in state.recent.outcomes:
            return self._ended(ident, steps, brief)
        return self.paused_by(key) if job_id == state.keys.cause_of(key) else None

    def key(self, key: str, now: int, *, history: bool = False, unread: bool = False) -> View:
        state, prefix = self._state, ident_of(key, "")
        active, length, paused = state.lanes.active.get(key), state.lanes.length(key), state.keys.is_held(key)
        reason = self.why_key_waits(key)
        stubs = [stub for ident in _of_key(state.delays.stubs, prefix) if (stub := state.delays.stub(ident))]
        ended = _of_key(reversed(state.recent.outcomes), prefix)
        finished = list(ended) if history else []
        paused_by = self.paused_by(key)
        has_any = active or length or stubs or finished or paused_by or key in state.values.by_key
        return {
            "key": key,
            "state": state_of(active) if active else "paused" if paused else "queued" if length else "idle",
            "known": bool(has_any or _is_internal(key) or next(ended, None)),
            "paused": paused,
            "pause": name_of_pause(state.keys, key),
            "paused_by": paused_by,
            "reason": reason if length or paused else None,
            "running": active and self._begun(key, active, history, now, LISTED_ARGS),
            "queued": [
                self._queued(key, job, reason, LISTED_ARGS) for job in islice(state.lanes.queue_of(key), _LISTED)
            ],
            "queued_count": length,
            "scheduled": [self._scheduled(stub, now, LISTED_ARGS) for stub in nsmallest(_LISTED, stubs)],
            "scheduled_count": len(stubs),
            "finished": [self._ended(ident, steps=True, brief=True) for ident in finished[:_LISTED]],
            "finished_count": len(finished),
            "unread": unread,
            "partition": self._partition,
            "values": _values(state.values.by_key.get(key, {}), now),
            "memo": fragment(state.keys.memos.get(key)),
        }

    def near(self, query: Near) -> list[str]:
        state = self._state
        idents = chain(
            islice(reversed(state.recent.outcomes), _KEYS_COMPARED), islice(state.delays.stubs, _KEYS_COMPARED)
        )
        keys = {ident.rpartition("\0")[0] for ident in idents}
        for some in (state.lanes.active, state.lanes.keys_with_queues(), state.values.by_key, state.keys.causes):
            keys.update(islice(some, _KEYS_COMPARED))
        return nearest(query.key, [key for key in keys if key.startswith(query.prefix) and not _is_internal(key)])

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
        return [self._stuck_key(key) for key in nlargest(count, keys, key=length)]

    def stuck_page(self, query: ListStuck, keys: Collection[str]) -> View:
        left = [key for key in keys if key > query.after]
        listed = [self._stuck_key(key) for key in nsmallest(query.limit, left)]
        return {"keys": listed, "left": len(left), "total": len(keys)}

    def stuck(self, diverged: Iterable[str], blocked: Iterable[str]) -> list[View]:
        """Diverged keys have places of their own, so that no longer lane can crowd them out."""
        others = (key for key in blocked if not self._has_diverged(key))
        return self.longest_lanes(diverged, _LISTED) + self.longest_lanes(others)

    def blocked_keys(self) -> Iterator[str]:
        active, paused = self._state.lanes.active, self._state.keys.paused
        waiting = (key for key in active if key not in paused and _is_blocking(active[key], self._state, key))
        # A limit moves on by itself.
        blocked = (key for key in waiting if _is_failing(active[key]) or not self._scheduler.permits.awaited_by(key))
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
        if failed_job := keys.failed.get(key):
            return f'the key was paused, and then job "{failed_job}" failed; retry that job first, or a resume skips it'
        if keys.is_held(key):
            return "the key is paused" if key in keys.paused else "the app is paused"
        if active and not active.diverged and (attempt := repeated_attempt(active)):
            of_step = f' of step "{attempt.step}"' if attempt.step else ""
            doing = f"{state_of(active)}, at attempt {attempt.number}{of_step}"
            return f'job "{active.job.id}" ({active.job.name}) holds the key and is {doing}'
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

    def _stuck_key(self, key: str) -> View:
        state = self._state
        view: View = {"key": key, "queued": state.lanes.length(key), "reason": self.why_key_waits(key)}
        view |= {"diverged": self._has_diverged(key), "paused": key in state.keys.paused}
        view["pause"], error = name_of_pause(state.keys, key), None
        if active := state.lanes.active.get(key):
            view |= {"job": active.job.name, "id": active.job.id, "state": state_of(active)}
            error = active.wait and active.wait.error
            if not active.diverged and (attempt := repeated_attempt(active)):
                view["step"], view["attempt"], error = attempt.step, attempt.number, attempt.error
        elif cause := self.paused_by(key):
            view |= {name: cause.get(name) for name in ("job", "id", "state", "since")}
            error = cause.get("error")
        return view | {"error": error and error[:_STUCK_ERROR_CHARS]}

    def paused_by(self, key: str) -> View | None:
        keys = self._state.keys
        if not (job_id := keys.cause_of(key)):
            return None
        # Format 1 kept no detail with a pause.
        detail = (
            read_detail(keys.causes[key]) if key in keys.causes else self._state.recent.detail(ident_of(key, job_id))
        )
        view = {"key": key, "id": job_id, "state": "cancelled" if key in keys.forced else "failed"}
        return view | _ending(detail, steps=True, brief=True)

    def _has_diverged(self, key: str) -> bool:
        active = self._state.lanes.active.get(key)
        return active is not None and active.diverged

    def _matching(self, query: Find) -> Iterator[str]:
        state, wanted, tenant = self._state, query.state, query.tenant

        def named(name: str) -> bool:
            return name == query.job if query.job else not _is_internal(name)

        def passes(job: Job) -> bool:
            return named(job.name) and tenant in (None, job.tenant)

        def has_passed(kept: Detail) -> bool:
            return named(kept.name) and (not tenant or read_labels(kept.labels, (), 0).get("tenant") == tenant)

        for key, active in state.lanes.active.items():
            if wanted in (None, state_of(active)) and passes(active.job):
                yield ident_of(key, active.job.id)
        if wanted in (None, "queued"):
            yield from islice(self._queued_in_order(query.after, passes), query.limit)
        if wanted in (None, "scheduled"):
            stubs, digest = state.delays.all_stubs(), "".join(value_digests(tenant, {}))
            yield from (stub.ident for stub in stubs if named(stub.name) and (stub.digests or "").endswith(digest))
        if wanted in FINAL_STATES:
            ended = (ident for ident, past in state.recent.outcomes.items() if past.state == wanted)
            if query.job or tenant:
                yield from (ident for ident in ended if (kept := state.recent.detail(ident)) and has_passed(kept))
            else:
                yield from (ident for ident in ended if not ident.startswith(INTERNAL))

    def _queued_in_order(self, after: str, passes: Callable[[Job], bool]) -> Iterator[str]:
        lanes, (first_key, last_id) = self._state.lanes, split_ident(after)
        for key in _in_order([key for key in lanes.keys_with_queues() if key >= first_key]):
            ids = lanes.queued_ids(key)
            for job_id in _in_order([each for each in ids if each > last_id] if key == first_key else ids):
                if (job := lanes.queued(key, job_id)) and passes(job):
                    yield ident_of(key, job_id)

    def _begun(self, key: str, active: Active, steps: bool, now: int, room: int) -> View:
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
            **(_steps(made := steps_of(active), len(made)) if steps else {}),
            **for_orjson(self.labels.of(key, job, room)),
            "children": _children(active),
            "signals": list(awaited := awaited_signals(active)),
            "signal_numbers": awaited,
        }
        if active.diverged:
            view |= {"diverged": True, "mismatch": active.mismatch, "reason": wait and wait.reason}
        elif wait and wait.diverged:
            view["error"] = None
        if active.fence:
            doing = self._worker.activity_of(key, active.fence) or self._leases.activities.get(active.fence)
            view |= {"worker": active.worker, "step": doing and doing.step}
            if not active.diverged and (attempt := repeated_attempt(active)):
                view |= {"step": view["step"] or attempt.step, "attempt": attempt.number, "error": attempt.error}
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

    def _queued(self, key: str, job: Job, reason: str, room: int) -> View:
        job = self.labels.with_body(key, job)
        view: View = {"key": key, "id": job.id, "job": job.name, "state": "queued", "reason": reason}
        return (
            view | {"due": format_instant(job.due) if job.body else None} | for_orjson(self.labels.of(key, job, room))
        )

    def _scheduled(self, stub: Stub, now: int, room: int) -> View:
        (key, job_id), due = split_ident(stub.ident), stub.due
        reason = "delayed" if due > now else "due, but its body or an earlier one's is still in the broker"
        view: View = {"key": key, "id": job_id, "job": stub.name, "state": "scheduled"}
        labels = for_orjson(self.labels.of(key, self._state.delays.job_to_show(stub), room))
        return view | {"due": format_instant(due), "reason": reason} | labels

    def _ended(self, ident: str, steps: bool, brief: bool) -> View:
        (key, job_id), recent = split_ident(ident), self._state.recent
        view: View = {"key": key, "id": job_id, "state": recent.outcomes[ident].state}
        detail = recent.detail(ident)
        if detail is None and job_id == self._state.keys.cause_of(key) and (cause := self.paused_by(key)):
            return cause if cause["state"] == view["state"] else view | {"forgotten": True}
        return view | _ending(detail, steps, brief)


def _ending(detail: Detail | None, steps: bool, brief: bool) -> View:
    if detail is None:
        return {"forgotten": True}
    is_too_long = brief and len(detail.result or "") > LISTED_RESULT_CHARS
    result = detail.masked_result if brief and detail.masked_result else detail.result
    return {
        "job": detail.name,
        "started": detail.started and format_instant(detail.started),
        "since": format_instant(detail.ended),
        **({"omitted_result_chars": len(detail.result or "")} if is_too_long else {"result": fragment(result)}),
        "error": detail.error,
        **(_steps(detail.steps or [], detail.step_count) if steps else {}),
        **for_orjson(read_labels(detail.labels, (), LISTED_ARGS)),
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


def _is_failing(active: Active) -> bool:
    return active.diverged or repeated_attempt(active) is not None


def _is_blocking(active: Active, state: State, key: str) -> bool:
    held = state_of(active)
    return not _is_internal(active.job.name) and (
        held == "retrying" or (held != "running" and state.lanes.length(key) > 0) or _is_failing(active)
    )


def _of_key(idents: Iterable[str], prefix: str) -> Iterator[str]:
    return (ident for ident in idents if ident.startswith(prefix) and "\0" not in ident[len(prefix) :])


def _children(active: Active) -> View | None:
    children = list(children_in(active.records))
    unfinished = [child for signal, child in children if signal not in active.signals]
    listed = [{"key": child.key, "id": child.id} for child in unfinished[:_LISTED]]
    return {"count": len(children), "unfinished": len(unfinished), "waiting_for": listed} if children else None


def _values(values: Mapping[str, KeyValue], now: int) -> View:
    return {
        name: {"value": fragment(shown(each.text).decode()), "expires": each.expires and format_instant(each.expires)}
        for name, each in values.items()
        if each.is_current(now)
    }


def _steps(steps: list[PastStep], count: int | None) -> View:
    listed = [{"step": name, "state": state, "at": format_instant(at)} for name, state, at in steps[-LISTED_STEPS:]]
    # Format 1 kept no count.
    return {"steps": listed, "step_count": len(steps) if count is None and len(steps) < LISTED_STEPS else count}
