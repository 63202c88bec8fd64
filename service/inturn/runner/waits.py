"""Durable waits: for a time, or for a callback."""

from functools import partial
from typing import TYPE_CHECKING

import orjson

from inturn.app.context import unique_name
from inturn.runner.flow import Call
from inturn.wire.callbacks import Callback, Ticket, mailbox_key, read_answer
from inturn.wire.envelope import WAITER_HEADER, Outgoing, job_address
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Suspend
from inturn.wire.limits import MAX_DELAY_MS
from inturn.wire.times import format_instant

if TYPE_CHECKING:
    from inturn.runner.execution import Execution


async def sleep(execution: "Execution", call: Call, millis: int) -> None:
    execution.enter(call)
    try:
        if call.name not in execution.run.records:
            now = execution.clock()
            execution.run.note(call.name, ("sleep", now, now + millis + bool(millis)))
        await execution.wait_in(call, Suspend("waiting", "sleeping", execution.run.records[call.name][2]))
    finally:
        execution.flow.close(call)


async def expect(execution: "Execution", call: Call, source: str, serial: str | int | None, millis: int) -> Ticket:
    execution.enter(call)
    try:
        if call.name not in execution.run.records:
            execution.stop_if_asked(call)
            await _open_mailbox(execution, call, source, serial, millis)
        execution.stop_if_recorded(call)
        key, deadline = execution.run.records[call.name][2]
    finally:
        execution.flow.close(call)
    waiter = partial(_await_callback, execution, call.name, key, deadline)
    return Ticket(execution.app, source, key.partition("/")[2], deadline, waiter)


async def _open_mailbox(execution: "Execution", call: Call, source: str, serial: str | int | None, millis: int) -> None:
    if millis > MAX_DELAY_MS:
        raise InvalidRequest("The longest wait for a callback is 366 days.", "timeout")
    # With the due time, so that an id used again after it was forgotten gets a mailbox of its own.
    name = unique_name(execution, f"{call.name}@{execution.job.due}")
    key, now = mailbox_key(source, name if serial is None else serial), execution.clock()
    request = orjson.dumps({"op": "expect", "timeout": f"{millis}ms"})
    headers = {WAITER_HEADER: job_address(execution.key, execution.job.id, name)}
    record = ("expect", now, (key, now + millis))
    await execution.record(call.name, record, [Outgoing.of("control", key, request, headers=headers)])


async def _await_callback(execution: "Execution", opened_as: str, key: str, deadline: int) -> Callback:
    signal = unique_name(execution, f"{opened_as}@{execution.job.due}")
    call = Call(f"{opened_as}.answer", execution.is_cleaning_up())
    execution.enter(call)
    try:
        # The mailbox alone says when time is up, so a callback that beat the deadline is never missed.
        reason = f'waiting for the callback "{key}" until {format_instant(deadline)}'
        await execution.wait_in(call, Suspend("waiting", reason, signals=(signal,)))
    finally:
        execution.flow.close(call)
    return read_answer(orjson.loads(execution.run.signals[signal]))
