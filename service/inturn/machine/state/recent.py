"""Jobs that have ended: their ids, so that none runs twice, and for the latest how they ended."""

from collections.abc import Iterator
from itertools import chain, groupby, islice, takewhile
from operator import itemgetter
from typing import NamedTuple

import orjson

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.wire.journal import Change
from inturn.wire.limits import KEPT_RESULT_BYTES, REMEMBERED_IDS, REMEMBERED_MINUTES
from inturn.wire.status import FinalState

# A dict is slow to give up its oldest entries one at a time, so they go in chunks.
_CHUNK = 1_000
# A dict that runs out of unused entries doubles in size, unless a fresh copy has taken its place by then.
_CHUNKS_PER_COPY = 25
# What a detail counts as besides its text. More than it takes, so that a flood of empty results stays small.
_DETAIL_OVERHEAD = 400
_FREE_LABEL_CHARS = 300


class PastOutcome(NamedTuple):
    state: FinalState
    generation: int
    minute: int


class PastStep(NamedTuple):
    name: str
    state: str
    at: int


class Detail(NamedTuple):
    name: str
    started: int | None
    ended: int
    result: str | None = None
    error: str | None = None
    steps: list[PastStep] | None = None
    step_count: int | None = None
    labels: str = ""
    masked_result: str | None = None
    """What lists show of a result that quotes a secret argument."""


def write_detail(name: str, started: int | None, ended: int, *outcome: object) -> str:
    """The outcome, if there is more to it than a state, is the result, the error, the steps and their number.

    A masked result may come last. The job's labels may follow it, after a line break.
    """
    return orjson.dumps((name, started, ended, *outcome), default=tuple).decode()


def read_detail(text: str) -> Detail:
    head, _, labels = text.partition("\n")
    name, started, ended, *outcome = orjson.loads(head)
    result, error, steps, count, masked = [*outcome, None, None, None, None, None][:5]
    steps = steps and [PastStep(*step) for step in steps]
    return Detail(name, started, ended, result, error, steps, step_count=count, labels=labels, masked_result=masked)


def _size_of(detail: str) -> int:
    """Short labels come on top of the budget, so that they push no result out."""
    head = detail.find("\n")
    return _DETAIL_OVERHEAD + (len(detail) if head < 0 else max(head, len(detail) - _FREE_LABEL_CHARS))


class Recent(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.outcomes: dict[str, PastOutcome] = {}
        self.details: dict[str, str] = {}
        # Counts only while the partition has an owner, so that ids do not age during downtime.
        self.minute = 0
        self._detail_bytes = self._chunks = 0
        self._shared = PastOutcome("succeeded", 0, 0)

    def detail(self, ident: str) -> Detail | None:
        text = self.details.get(ident)
        return read_detail(text) if text else None

    @journals_itself("end")
    def remember(self, ident: str, state: FinalState, generation: int, detail: str) -> bool:
        """True if older ids had to make room."""
        self._log.append(("end", ident, state, generation, detail))
        if (state, generation, self.minute) != self._shared:
            self._shared = PastOutcome(state, generation, self.minute)
        self.outcomes[ident] = self._shared
        self.details[ident] = detail
        self._detail_bytes += _size_of(detail)
        if is_full := len(self.outcomes) >= REMEMBERED_IDS + _CHUNK:
            self._drop_oldest()
        if self._detail_bytes > KEPT_RESULT_BYTES:
            self._shed_details()
        return is_full

    @journaled("forget")
    def forget(self, ident: str) -> None:
        self._drop([ident])

    @journaled("minute")
    def age(self, minute: int) -> None:
        self.minute = minute
        oldest = minute - REMEMBERED_MINUTES
        self._drop(list(takewhile(lambda ident: self.outcomes[ident].minute < oldest, self.outcomes)))

    @journaled("endings")
    def _restore_outcomes(self, idents: list[str], state: FinalState, generation: int, minute: int) -> None:
        self.outcomes.update(dict.fromkeys(idents, PastOutcome(state, generation, minute)))

    @journaled("details")
    def _restore_details(self, details: list[tuple[str, str]]) -> None:
        for ident, detail in details:
            self.details[ident] = detail
            self._detail_bytes += _size_of(detail)

    def snapshot(self) -> Iterator[Change]:
        groups = groupby(zip(list(self.outcomes), list(self.outcomes.values()), strict=True), itemgetter(1))
        details = zip(list(self.details), list(self.details.values()), strict=True)
        return chain(
            [("minute", self.minute)],
            (("endings", [ident for ident, _ in group], o.state, o.generation, o.minute) for o, group in groups),
            (("details", chunk) for chunk in iter(lambda: list(islice(details, 100)), [])),
        )

    def _drop_oldest(self) -> None:
        self._drop(list(islice(self.outcomes, _CHUNK)))
        self._chunks += 1
        if not self._chunks % _CHUNKS_PER_COPY:
            self.outcomes = dict(self.outcomes)

    def _drop(self, idents: list[str]) -> None:
        for ident in idents:
            del self.outcomes[ident]
            if ident in self.details:
                self._detail_bytes -= _size_of(self.details.pop(ident))

    def _shed_details(self) -> None:
        shed = []
        for ident, detail in self.details.items():
            if self._detail_bytes <= KEPT_RESULT_BYTES * 0.95:
                break
            self._detail_bytes -= _size_of(detail)
            shed.append(ident)
        for ident in shed:
            del self.details[ident]
