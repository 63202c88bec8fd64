"""From format 1 to format 2. Format 2 only adds changes and fields, so both are replayed by the same methods.

What differs is a job's records. Those of format 1 say nothing of the code, the arguments or the order of
calls, so each job that began under it gets a "code" record with no data, by which the runner knows it.
"""

from typing import TYPE_CHECKING

import orjson

from inturn.wire.internal import Record

if TYPE_CHECKING:
    from inturn.machine.state import State


def upgrade(state: "State") -> None:
    """Call it after a history's last entry of format 1. It is not journaled: every replay does the same."""
    logged = len(state.log)
    for key, reservation in list(state.delays.reserved.items()):
        state.start_reserved(key, reservation.due)
    del state.log[logged:]
    for active in state.lanes.active.values():
        _mark(active.records, active.started)


def resumed_records(steps: str, started: int) -> dict[str, Record]:
    """The records in a dead letter, which can be retried long after its journal was upgraded."""
    records: dict[str, Record] = orjson.loads(steps)
    _mark(records, started)
    return records


def _mark(records: dict[str, Record], started: int) -> None:
    records.setdefault("code", ("code", started, None))
