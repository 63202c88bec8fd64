"""What a job asks of its context without waiting: the time, chance, whether a patch applies, and a deadline."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from inturn.app.context import running_step, unique_name
from inturn.runner import mismatch
from inturn.runner.calls import Call
from inturn.runner.digests import BUILT_IN
from inturn.runner.sites import site_of
from inturn.wire.limits import MAX_STEPS

if TYPE_CHECKING:
    from inturn.runner.execution import Execution
    from inturn.runner.sequencer import Sequencer


def recorded(execution: "Execution", name: str) -> Any:
    """The time in milliseconds for "now", and otherwise 128 random bits in hex."""
    is_recorded = execution.is_tracked and not running_step.get() and execution.shared.current_task() is not None
    if name == "now":
        clock = execution.shared.clock
        return _value(execution, name, BUILT_IN, lambda _: clock(), is_decision=True)[0] if is_recorded else clock()
    if not is_recorded:
        return os.urandom(16).hex()

    def derive(record_id: str | None) -> str:
        # From the call's id, so it is the same even if a crash loses its record.
        return unique_name(execution, f"{record_id}@{execution.job.due}") if record_id else os.urandom(16).hex()

    return _value(execution, name, BUILT_IN, derive, is_decision=False)[0]


def patched(sequencer: "Sequencer", name: str) -> bool:
    history, playback = sequencer.history, sequencer.playback
    if name not in (history.patches or ()):
        history.add_patch(name, playback is None or playback.replay.is_over)
    return (history.patches or {})[name]


@asynccontextmanager
async def timeout(execution: "Execution", millis: int) -> AsyncIterator[None]:
    if running_step.get() or not execution.is_tracked:
        async with asyncio.timeout(millis / 1000):
            yield
        return
    sequencer, clock = execution.sequencer, execution.shared.clock
    arguments = BUILT_IN + sequencer.digester.of_values([("duration", millis)])
    deadline, is_new = _value(execution, "timeout", arguments, lambda _: clock() + millis + 1, is_decision=True)
    async with asyncio.timeout(None) as limit:
        timer = sequencer.timers.add("deadline", (deadline - clock()) / 1000, limit.reschedule, (0,), None)
        timer.is_replayed = not is_new
        try:
            yield
        finally:
            timer.cancel()


def _value(
    execution: "Execution", name: str, arguments: str, make: Callable[[str | None], Any], *, is_decision: bool
) -> tuple[Any, bool]:
    """The value, and whether it is new."""
    sequencer = execution.sequencer
    # Counted the same way on a replay, which so knows the ones that have no record.
    if (number := sequencer.root.count(name)) > MAX_STEPS:
        _check_unrecorded(execution, name)
        return make(f"unrecorded {name} {number}"), True
    call = Call(sequencer, name)
    if name != "timeout" and (task := execution.shared.current_task()):
        top, job = getattr(task.get_coro(), "cr_frame", None), getattr(execution.definition.function, "__name__", "")
        call.site = site_of(sys._getframe(1), top, execution.shared.code.owns, job)
    sequencer.make(call, call.site.digests if call.site else arguments, at_once=True)
    record = call.record
    if record is None:
        return make(None), True
    if record.kind == "value":
        return record.data, False
    record.kind, record.data = "value", make(record.id)
    sequencer.history.decisions += is_decision
    return record.data, True


def _check_unrecorded(execution: "Execution", name: str) -> None:
    """Random bits follow from their number, so they differ only if a deploy has changed that. A time always does."""
    playback = execution.sequencer.playback
    if playback is None or playback.replay.is_over or not execution.sequencer.history.calls:
        return
    if name == "now" or (name != "timeout" and playback.replay.code_has_changed):
        found = mismatch.unrecorded(mismatch.signal_for("unrecorded", name), name, MAX_STEPS)
        if found.signal not in execution.run.signals:
            execution.diverge(found)
