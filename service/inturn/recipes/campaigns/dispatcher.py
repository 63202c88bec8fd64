"""The backlog of items that a run has read, and the base of the classes that turn it into child jobs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import orjson

from inturn.recipes.campaigns.items import Item, item_from, write_items
from inturn.recipes.messages import reporting_to
from inturn.runner.system import SystemJob
from inturn.wire.campaign_run import CampaignRun, Child, Chunk
from inturn.wire.envelope import Outgoing, job_address
from inturn.wire.status import Outcome

# A batch's items must fit its body, and all of them may have to come back in its result.
BATCH_BYTES = 256 * 1024
_CHUNKS_PER_REPORT = 4
# An item's three numbers and its brackets, as JSON.
_NUMBERS_BYTES = 36
# With a child's serial, the signal that brings its outcome.
_DONE = "done."


def size_of(item: Item) -> int:
    return len(orjson.dumps(item.json)) + _NUMBERS_BYTES


class Backlog:
    """Items that wait to be dispatched. They are kept in the coordinator's records."""

    def __init__(self, run: CampaignRun, job: SystemJob) -> None:
        self._run = run
        self._job = job

    async def add_page(self, parts: list[list[Item]]) -> None:
        """Call it with nothing else unreported, since a large page takes several reports."""
        for number, part in enumerate(parts, 1):
            self._run.backlog.append(self._keep(part))
            if number % _CHUNKS_PER_REPORT == 0:
                await self._job.commit()

    def put_first(self, items: list[Item], *, singly: bool = False) -> None:
        if items:
            self._run.backlog.insert(0, self._keep(items, singly=singly))

    def take(self, count: int) -> list[Item]:
        """Up to so many items, and no more than fit one batch. A single chunk always fits."""
        backlog, room = self._run.backlog, BATCH_BYTES
        taken: list[Item] = []
        while backlog and len(taken) < count:
            chunk = backlog[0]
            if chunk.singly:
                if taken:
                    break
                count = 1
            wanted = orjson.loads(self._job.read(_name(chunk)))[-chunk.left :][: count - len(taken)]
            room -= len(orjson.dumps(wanted)) + _NUMBERS_BYTES * len(wanted)
            if taken and room < 0:
                break
            taken += map(item_from, wanted)
            chunk.left -= len(wanted)
            if not chunk.left:
                self._job.forget([_name(backlog.pop(0))])
        return taken

    def clear(self) -> None:
        self._job.forget(map(_name, self._run.backlog))
        self._run.backlog = []

    def _keep(self, items: list[Item], *, singly: bool = False) -> Chunk:
        chunk = Chunk(serial=self._run.next_serial(), left=len(items), singly=singly)
        self._job.note(_name(chunk), write_items(items))
        return chunk


def _name(chunk: Chunk) -> str:
    return f"items.{chunk.serial}"


class Dispatcher(ABC):
    def __init__(self, run: CampaignRun, job: SystemJob) -> None:
        self.run = run
        self.job = job
        self.backlog = Backlog(run, job)
        self.sends: list[Outgoing] = []
        """To go out with the next commit."""

    @abstractmethod
    def encode(self, value: Any) -> str:
        """An item of the source as JSON. It may be called in a thread."""

    @abstractmethod
    def collect(self, now: int) -> None:
        """Take in the children's outcomes and signals."""

    @abstractmethod
    def dispatch(self, now: int) -> None: ...

    @abstractmethod
    def wants_items(self) -> bool: ...

    @abstractmethod
    def abort_base(self) -> int:
        """The number of items that a share in `abort_above` is a share of."""

    @abstractmethod
    def halt_children(self) -> None:
        """Called again and again while no item may begin."""

    @abstractmethod
    def stop_children(self) -> None:
        """Called when the run is told to stop."""

    def wake_times(self, now: int) -> list[int]:
        return []

    def signals(self) -> list[str]:
        return [f"{_DONE}{serial}" for serial in self.run.children]

    def submit_child(self, serial: int, child: Child, message: Outgoing) -> None:
        """Its outcome comes back as a signal."""
        self.run.children[serial] = child
        self.sends.append(reporting_to(job_address(self.job.key, self.job.id, f"{_DONE}{serial}"), message))

    def outcomes(self) -> Iterator[tuple[Child, Outcome]]:
        """The children that have ended. They are removed from the run."""
        for name, outcome in self.job.signals.items():
            if name.startswith(_DONE) and (child := self.run.children.pop(int(name.removeprefix(_DONE)), None)):
                yield child, Outcome.model_validate_json(outcome)
