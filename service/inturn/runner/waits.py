"""Durable waits: for a time, or for a callback."""

from functools import partial

import orjson

from inturn.app.context import unique_name
from inturn.runner.calls import Calls
from inturn.runner.flow import Call
from inturn.wire.callbacks import Callback, JobWait, Ticket, mailbox_key, read_answer
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Suspend
from inturn.wire.limits import MAX_DELAY_MS, MAX_RESUME_BYTES
from inturn.wire.times import format_instant


async def sleep(calls: Calls, call: Call, millis: int) -> None:
    calls.enter(call)
    try:
        if call.name not in calls.run.records:
            now = calls.clock()
            calls.run.note(call.name, ("sleep", now, now + millis + bool(millis)))
        await calls.wait_in(call, Suspend("waiting", "sleeping", calls.run.records[call.name][2]))
    finally:
        calls.flow.close(call)


async def expect(calls: Calls, call: Call, source: str, serial: str | int | None, millis: int) -> Ticket:
    records = calls.run.records
    # With the due time, so that an id used again after it was forgotten gets a mailbox of its own.
    signal = unique_name(calls, f"{call.name}@{calls.job.due}")
    calls.enter(call)
    try:
        calls.stop_if_recorded(call)
        wait = JobWait(*records[call.name][2]) if call.name in records else None
        # A retry that resumes waits anew, under the serial that the vendor may already have.
        if wait is None or (wait.signal != signal and not wait.answer):
            calls.stop_if_asked(call)
            key = wait.key if wait else mailbox_key(source, signal if serial is None else serial)
            wait = await _open_mailbox(calls, call, key, signal, millis)
    finally:
        calls.flow.close(call)
    waiter = partial(_await_callback, calls, call.name, wait)
    return Ticket(calls.app, source, wait.key.partition("/")[2], wait.deadline, waiter)


async def _open_mailbox(calls: Calls, call: Call, key: str, signal: str, millis: int) -> JobWait:
    if millis > MAX_DELAY_MS:
        raise InvalidRequest("The longest wait for a callback is 366 days.", "timeout")
    now = calls.clock()
    wait = JobWait(key, now + millis, signal)
    request = wait.request(calls.key, calls.job.id, orjson.dumps({"op": "expect", "timeout": f"{millis}ms"}))
    await calls.record(call.name, ("expect", now, tuple(wait)), [request])
    return wait


async def _await_callback(calls: Calls, opened_as: str, wait: JobWait) -> Callback:
    run, call = calls.run, Call(f"{opened_as}.answer", calls.is_cleaning_up())
    if wait.answer:
        run.signals[wait.signal] = wait.answer
    calls.enter(call)
    try:
        # The mailbox alone says when time is up, so a callback that beat the deadline is never missed.
        reason = f'waiting for the callback "{wait.key}" until {format_instant(wait.deadline)}'
        await calls.wait_in(call, Suspend("waiting", reason, signals=(wait.signal,)))
    finally:
        calls.flow.close(call)
    answer = run.signals[wait.signal]
    # A dead letter could not carry a longer one.
    if not wait.answer and len(answer) <= MAX_RESUME_BYTES and (opened := run.records.get(opened_as)):
        run.note(opened_as, ("expect", opened[1], tuple(wait._replace(answer=answer))))
    return read_answer(orjson.loads(answer))
