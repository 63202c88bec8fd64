"""Telling whether code is cleaning up, so that a cancel neither skips nor interrupts it.

On the way out of a `try` that succeeded, nothing at run time says that a `finally` block is running.
But the compiler writes each such block twice, and the copy for exceptions gives its lines away.
"""

import asyncio
import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile, takewhile
from pathlib import Path
from types import CodeType, FrameType

_RUNNER = str(Path(__file__).parent)
_EXITS = ("__aexit__", "aclose")
# A handler with one of these is an `except` clause or a `with` statement's.
_NOT_FINALLY = {"CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START"}
_CALLS_AND_AWAITS = ("CALL", "GET_AWAITABLE", "YIELD_VALUE")


def caller_is_cleaning_up(task: asyncio.Task[object]) -> bool:
    """For the task that is running now."""
    top = getattr(task.get_coro(), "cr_frame", None)
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if _cleans_up(frame):
            return True
        frame = None if frame is top else frame.f_back
    return False


def task_is_cleaning_up(task: asyncio.Task[object]) -> bool:
    """For a task that is waiting. What a step is doing inside does not count."""
    from_the_job_on = dropwhile(_is_runners, _awaiting_frames(task))
    return any(map(_cleans_up, takewhile(lambda frame: not _is_runners(frame), from_the_job_on)))


def _awaiting_frames(task: asyncio.Task[object]) -> Iterator[FrameType]:
    awaited: object = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        yield frame
        awaited = getattr(awaited, "cr_await", None)


def _is_runners(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_RUNNER)


def _cleans_up(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name in _EXITS:
        # A TaskGroup's exit is where its tasks do their ordinary work.
        return code.co_filename != asyncio.taskgroups.__file__
    return frame.f_lineno in finally_lines(code)


@lru_cache(maxsize=1024)
def finally_lines(code: CodeType) -> frozenset[int | None]:
    """The lines that call or await in a `finally` block, or in a bare `except`."""
    bytecode = dis.Bytecode(code)
    entries = vars(bytecode)["exception_entries"]
    handlers = {offset: entry.target for entry in entries for offset in range(entry.start, entry.end, 2)}
    instructions = list(bytecode)
    # The code of a handler is itself covered by one, which restores the previous exception.
    starts = {each.offset for each in instructions if each.opname == "PUSH_EXC_INFO"}
    blocks = {handlers[start] for start in starts}
    blocks -= {handlers.get(each.offset) for each in instructions if each.opname in _NOT_FINALLY}

    def is_inside(offset: int) -> bool:
        if (target := handlers.get(offset)) is None:
            return False
        # Code that a handler guards is not in that handler, but is wherever the whole statement is.
        return is_inside(handlers[target]) if target in starts else target in blocks or is_inside(target)

    return frozenset(
        each.positions.lineno
        for each in instructions
        if each.positions
        and each.positions.lineno
        and each.opname.startswith(_CALLS_AND_AWAITS)
        and is_inside(each.offset)
    )
