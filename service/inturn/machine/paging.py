"""Which jobs are in memory. Past the partition's share they overflow to the broker, and come back one by one to start.

Once a key has an overflowed job its later ones follow, except urgent ones. So a lane is its jobs in memory and then
those in the overflow, and coming back reorders nothing.
"""

from typing import Protocol

from inturn.machine.effects import Effects, LotToStore
from inturn.machine.memory import SMALL_BODY, Memory, large_bytes, queued_bytes
from inturn.machine.state import State
from inturn.machine.state.histories import run_bytes
from inturn.machine.state.lanes import Active
from inturn.machine.state.overflow import PLACES, Summary
from inturn.wire.lots import LOT_BYTES, size_in_lot, write_lot
from inturn.wire.submission import BOOKKEEPING, Job

# In shares: the room for jobs that will start soon, and for those that came back and wait, as for a permit.
_SOON_SHARES = 2
_WAITING_SHARES = 8


class LotReader(Protocol):
    def read(self, lot_id: str, place: int) -> Job | None:
        """None if the lot is not at hand. It is then fetched, and `Machine.lot_fetched` is called."""

    def is_missing(self, lot_id: str) -> bool:
        """Whether the broker did not have it when it was last asked."""


class Paging:
    def __init__(self, state: State, effects: Effects, memory: Memory, lots: LotReader, partition: int) -> None:
        self._state = state
        self._lanes, self._overflow = state.lanes, state.overflow
        self._effects = effects
        self._memory = memory
        self._lots = lots
        self._partition = partition
        self._open_lot = self._next_place = 0
        self._unwritten: list[int] = []
        # Past a budget each job name may still have one job at a time, so that no name shuts out another.
        # By name, the key of the last job that was let in that way.
        self._extra_waiting: dict[str, str] = {}
        self._extra_resumed: dict[str, str] = {}
        self._extra_begun: dict[str, str] = {}

    def take_over(self) -> None:
        lots = self._overflow.lots
        self._open_lot = max(lots, default=0) + 1
        self._unwritten = [number for number, lot in lots.items() if lot.summary is None]
        self._overflow.dropped_ids.clear()
        self.measure()

    def measure(self) -> None:
        self._memory.measure(self._partition, self._state)

    @property
    def is_full(self) -> bool:
        self.measure()
        return self._memory.is_full(self._partition)

    @property
    def is_behind(self) -> bool:
        """Whether so many lots await the broker's confirm that reading should wait too."""
        return self._overflow.unstored_bytes > max(self._memory.queued_share, 2 * LOT_BYTES)

    @property
    def is_near_overflow(self) -> bool:
        return self._overflow.count > 0 or queued_bytes(self._state) > self._memory.queued_share // 2

    def fits(self, job: Job, *, starts_soon: bool = False) -> bool:
        share = self._memory.queued_share
        return queued_bytes(self._state) + len(job.body) <= (share * _SOON_SHARES if starts_soon else share)

    def overflow(self, key: str, job: Job) -> None:
        lot, size = self._overflow.lots.get(self._open_lot), size_in_lot(key, job)
        if self._next_place == PLACES or (self._next_place and (lot.size if lot else 0) + size > LOT_BYTES):
            self._close_lot()
        self._overflow.add(key, job, self._open_lot, self._next_place)
        self._next_place += 1
        if size > LOT_BYTES:
            self._close_lot()

    def write_lots(self) -> None:
        """Call it after the starts, so that no job goes to the broker that could have run at once."""
        for number in self._unwritten:
            if lot := self._overflow.lots.get(number):
                # Each write has its own id, as an earlier owner's copy may lack jobs that it took for gone.
                summary = Summary.of(str(self._state.seqnos.next()), lot.jobs)
                self._effects.committed.lots.append(LotToStore(number, summary, write_lot(lot.jobs)))
        self._unwritten.clear()

    def stored(self, lot: LotToStore) -> None:
        if lot.number in self._overflow.lots:
            self._overflow.store(lot.number, lot.summary)

    def lot_of_first(self, key: str) -> str | None:
        """The id of the stored lot that holds the key's first overflowed job."""
        summary = self._overflow.lots[self._overflow.entries.first(key).lot].summary
        return summary.lot_id if summary else None

    def is_missing(self, lot_id: str) -> bool:
        return self._lots.is_missing(lot_id)

    def read_first(self, key: str) -> Job | None:
        entry = self._overflow.entries.first(key)
        summary = self._overflow.lots[entry.lot].summary
        return self._lots.read(summary.lot_id, entry.place) if summary else self._overflow.job(entry)

    def may_bring_back(self, key: str, name: str) -> bool:
        if queued_bytes(self._state) < self._memory.queued_share * _WAITING_SHARES:
            return True
        last = self._extra_waiting.get(name)
        if last in self._lanes.queues and last not in self._lanes.active and not self._state.keys.is_held(last):
            return False
        self._extra_waiting[name] = key
        return True

    def bring_back(self, key: str, job: Job) -> None:
        self._lanes.drop_queued(key, job.id)
        self._lanes.add(key, job)

    def may_begin(self, key: str, job: Job) -> bool:
        if len(job.body) > SMALL_BODY:
            self.measure()
        if self._memory.has_room_to_begin(len(job.body)) or job.name.startswith(BOOKKEEPING):
            return True
        last = self._lanes.active.get(self._extra_begun.get(job.name, ""))
        if last and last.job.name == job.name:
            return False
        self._extra_begun[job.name] = key
        return True

    def may_resume(self, key: str, active: Active) -> bool:
        """One job of each name may run beyond the budget, so that none waits for ever."""
        if not (size := run_bytes(active)):
            return True
        self.measure()
        if self._memory.has_room_to_resume(size):
            return True
        last = self._lanes.active.get(self._extra_resumed.get(active.job.name, ""))
        if last and last.fence and last.job.name == active.job.name:
            return False
        self._extra_resumed[active.job.name] = key
        return True

    @property
    def large_bytes(self) -> int:
        return large_bytes(self._state)

    def _close_lot(self) -> None:
        self._unwritten.append(self._open_lot)
        self._open_lot, self._next_place = self._open_lot + 1, 0
