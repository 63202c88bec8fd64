"""Takes the runs that other workers offer, since they lack a job's name or its tag. They compete for slots too."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from inturn.machine import Flow, Give, Offer, Remote, Roster, Take
from inturn.partition import Slots
from inturn.runner.tracker import RunTracker
from inturn.wire.submission import BOOKKEEPING, new_id

_MOST_AT_ONCE = 256
# The slots of a take that gets no answer are free again after this long. Launches that come later are given back.
_ANSWER_SECONDS = 3.0


class _Offered:
    """One partition of one owner, as the slots see it."""

    has_suspects = False

    def __init__(self, runs: "RemoteRuns", owner: str, partition: int) -> None:
        self.owner, self.partition = owner, partition
        self.flows: set[Flow] = set()
        self.being_taken: set[Flow] = set()
        self._runs = runs

    def start_runs(self, flow: Flow, slots: int) -> int:
        return self._runs.take(self, flow, min(slots, _MOST_AT_ONCE)) if self.is_ready(flow) else 0

    def start_suspect(self, quarantine_slots: int) -> None:
        return None

    def is_ready(self, flow: Flow) -> bool:
        return flow in self.flows and flow not in self.being_taken

    def awaits_lot(self, flow: Flow) -> bool:
        return False


@dataclass(slots=True)
class _Open:
    offered: _Offered
    take: Take
    sent: float
    timer: asyncio.TimerHandle


class RemoteRuns:
    def __init__(
        self, worker: str, roster: Roster, slots: Slots, tracker: RunTracker, send: Callable[[str, Remote], None]
    ) -> None:
        self._worker = worker
        self._roster = roster
        self._slots = slots
        self._tracker = tracker
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._offered: dict[int, _Offered] = {}
        self._open: dict[str, _Open] = {}

    def consider(self, offer: Offer) -> None:
        offered = self._offered.get(offer.partition)
        if offered is None or offered.owner != offer.owner:
            if offered:
                offered.flows.clear()
            offered = self._offered[offer.partition] = _Offered(self, offer.owner, offer.partition)
        flows = [flow for flow in offer.flows if self._roster.own.can_run(flow.name, flow.tag)]
        offered.flows.update(flows)
        self._slots.want(offered, [flow for flow in flows if offered.is_ready(flow)])

    def take(self, offered: _Offered, flow: Flow, slots: int) -> int:
        offered.flows.discard(flow)
        if self._tracker.is_leaving or offered.owner not in self._roster.peers:
            return 0
        lease, quarantine_slots = round(self._tracker.lease * 1000), self._slots.quarantine_slots
        take = Take(new_id(), self._worker, lease, offered.partition, flow, slots, quarantine_slots)
        timer = self._loop.call_later(_ANSWER_SECONDS, self.receive, Give(take.id, offered.partition))
        self._open[take.id] = _Open(offered, take, self._loop.time(), timer)
        offered.being_taken.add(flow)
        self._send(offered.owner, take)
        return slots

    def receive(self, give: Give) -> None:
        opened, tracker = self._open.pop(give.take_id, None), self._tracker
        if opened is None:
            for launch in give.launches:
                tracker.give_back(give.partition, launch.key, launch.fence)
            return
        offered, flow = opened.offered, opened.take.flow
        opened.timer.cancel()
        offered.being_taken.discard(flow)
        if give.launches:
            self._slots.quarantine_slots -= sum(each.quarantine.slots for each in give.launches if each.quarantine)
            tracker.launch(give.launches, tracker.remote_target(give.partition), opened.sent)
        for _ in range(0 if flow.name.startswith(BOOKKEEPING) else opened.take.slots - len(give.launches)):
            self._slots.release(flow.name)
        if give.has_more:
            offered.flows.add(flow)
        if offered.is_ready(flow):
            self._slots.want(offered, [flow])
