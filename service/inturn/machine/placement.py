"""Where a partition's jobs can run: here, on another worker, or for now nowhere.

A job's tag comes from its arguments, so a key's first job is read once to find its flow. Then a flow that no worker can
run costs nothing while it waits.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from inturn.machine.ready import Flow, ReadyKeys
from inturn.machine.roster import Roster
from inturn.machine.state import State
from inturn.wire.limits import UNKNOWN_JOB_GRACE_MS
from inturn.wire.submission import Job, arguments_of
from inturn.wire.tags import fill

# As a flow's tag: its jobs' tags have yet to be found.
TAG_NOT_READ = ""
# Past this many keys a flow's length is taken for its count, though a key may be in it twice, or in vain.
_COUNTED = 10_000

Place = Literal["here", "elsewhere", "tag_not_read", "nowhere", "unknown"]
"""A flow that is "nowhere" waits for a worker. The jobs of one that is "unknown" fail."""


class _Tagged(NamedTuple):
    job_id: str
    on: str
    tag: str


class Placement:
    def __init__(self, state: State, roster: Roster, ready: ReadyKeys, flow_of: Callable[[str], Flow | None]) -> None:
        self._state = state
        self._known = state.job_names.known
        self._roster = roster
        self._ready = ready
        self._flow_of = flow_of
        self.tagged: dict[str, _Tagged] = {}
        self._missing_since: dict[str, int] = {}
        self._heard_of: set[str] = set()
        self._version = -1

    def take_over(self) -> None:
        # A journal of format 1 has no names, but a job that has begun had a worker.
        self._note({active.job.name for active in self._state.lanes.active.values()})
        self._follow_roster()

    def sweep(self, monotonic: int) -> None:
        """It also has the flows for other workers offered again, since an offer may be lost."""
        roster = self._roster
        if self._version != roster.version:
            self._follow_roster()
        for name, since in list(self._missing_since.items()):
            if not since:
                self._missing_since[name] = monotonic
            elif monotonic - since >= UNKNOWN_JOB_GRACE_MS:
                del self._missing_since[name]
                self._state.job_names.forget(name)
        self._ready.announce_again(lambda flow: flow.name not in roster.plain and self.place_of(flow) != "here")

    def tag_of(self, key: str, job: Job) -> str:
        tagged = self.tagged.get(key)
        is_current = tagged and tagged.job_id == job.id and tagged.on == self._roster.placed[job.name]
        return tagged.tag if tagged and is_current else TAG_NOT_READ

    def find_tag(self, key: str, job: Job) -> None:
        """Raises InvalidRequest if the job's arguments give none."""
        on, defaults = self._roster.placed[job.name], self._roster.policies[job.name].defaults
        self.tagged[key] = _Tagged(job.id, on, fill(on, key, {**defaults, **arguments_of(job)} if "{" in on else {}))

    def place_of(self, flow: Flow) -> Place:
        roster = self._roster
        if not self.may_be_known(flow.name):
            return "unknown"
        if flow.tag == TAG_NOT_READ:
            return "tag_not_read"
        if roster.own.can_run(flow.name, flow.tag):
            return "here"
        return "elsewhere" if roster.others_for(flow.name, flow.tag) else "nowhere"

    def may_be_known(self, name: str) -> bool:
        """Whether a worker knows it, or may soon."""
        return name in self._known or not self._roster.is_certain or self._roster.knows(name)

    def why_it_waits(self, flow: Flow) -> str | None:
        """None if it can run here."""
        name, place = flow.name, self.place_of(flow)
        with_tag = f' and has the tag "{flow.tag}"' if flow.tag else ""
        if place == "elsewhere":
            return f'waiting for a free slot on a worker that knows "{name}"{with_tag}'
        if place != "nowhere":
            return None
        if not self._roster.knows(name):
            minutes = UNKNOWN_JOB_GRACE_MS // 60_000
            return f'no running worker knows "{name}"; it fails if none does for {minutes} minutes'
        remedy = f"start one with --tag {flow.tag}" if flow.tag else "those that know it are stopping or out of date"
        return f'no worker is there that knows "{name}"{with_tag}; {remedy}'

    def unplaced(self) -> Iterator[tuple[Flow, int, list[str]]]:
        """Each flow that waits for a worker, with how many keys it has, and the first of them."""
        for flow, keys in self._ready.by_flow.items():
            if flow.name not in self._roster.plain and self.place_of(flow) == "nowhere" and self._roster.is_certain:
                first = list(dict.fromkeys(key for key, _ in zip(keys, range(_COUNTED), strict=False)))
                first = [key for key in first if self._flow_of(key) == flow]
                if count := len(first) + max(len(keys) - _COUNTED, 0):
                    yield flow, count, first[:10]

    def view(self) -> list[dict[str, Any]]:
        views: dict[tuple[str, str | None], dict[str, Any]] = {}
        for flow, count, _ in self.unplaced():
            view = {"job": flow.name, "tag": flow.tag, "keys": 0, "reason": self.why_it_waits(flow)}
            views.setdefault((flow.name, flow.tag), view)["keys"] += count
        return sorted(views.values(), key=lambda view: -view["keys"])[:100]

    def _follow_roster(self) -> None:
        roster = self._roster
        self._version = roster.version
        alive = roster.own.names.union(*(member.names for member in roster.peers.values()))
        # A worker may have come and gone since the last sweep. Those that went before the first are in the journal.
        self._note({*alive, *(roster.heard_of - self._heard_of if self._heard_of else ())})
        self._heard_of = set(roster.heard_of)
        missing = self._known - alive if roster.is_certain else ()
        self._missing_since = {name: self._missing_since.get(name, 0) for name in sorted(missing)}
        for flow in [flow for flow in self._ready.by_flow if flow.name not in roster.own.names]:
            # The name's `on` may be new to this worker, or have changed.
            if (key := next(iter(self._ready.by_flow[flow]), None)) and self._flow_of(key) != flow:
                self._ready.regroup(flow, self._flow_of)

    def _note(self, names: set[str]) -> None:
        if new := names - self._known:
            self._state.job_names.add(sorted(new))
