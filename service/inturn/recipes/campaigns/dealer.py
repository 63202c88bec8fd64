"""What a conductor needs of the part that turns its backlog into child jobs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from inturn.recipes.campaigns.backlog import Backlog
from inturn.recipes.campaigns.ledger import Child, Ledger
from inturn.recipes.messages import watched
from inturn.runner.system import SystemJob
from inturn.wire.envelope import Outgoing


class Dealer(ABC):
    def __init__(self, ledger: Ledger, job: SystemJob) -> None:
        self.ledger = ledger
        self.job = job
        self.backlog = Backlog(ledger, job)
        self.sends: list[Outgoing] = []
        """To go out with the next commit."""

    @abstractmethod
    def encode(self, value: Any) -> str:
        """An item of the source as JSON. It may be called in a thread."""

    @abstractmethod
    def collect(self, now: int) -> None:
        """Take in the children's news."""

    @abstractmethod
    def deal(self, now: int) -> None: ...

    @abstractmethod
    def wants_items(self) -> bool: ...

    @abstractmethod
    def judged_on(self) -> int:
        """The number of items that a share in `abort_above` is a share of."""

    @abstractmethod
    def hold_back(self) -> None:
        """Called again and again while no item may begin."""

    @abstractmethod
    def give_up(self) -> None:
        """Called when the run is told to stop."""

    def wake_times(self, now: int) -> list[int]:
        return []

    def signals(self) -> list[str]:
        return [f"done.{serial}" for serial in self.ledger.children]

    def adopt(self, serial: int, child: Child, message: Outgoing) -> None:
        self.ledger.children[serial] = child
        self.sends.append(watched(message, self.job, f"done.{serial}"))

    def outcomes(self) -> Iterator[tuple[Child, dict[str, Any]]]:
        """The children that have ended. They leave the ledger."""
        for name, outcome in self.job.signals.items():
            if name.startswith("done.") and (child := self.ledger.children.pop(int(name[5:]), None)):
                yield child, from_json(outcome)
