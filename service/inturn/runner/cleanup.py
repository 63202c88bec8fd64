"""Telling whether code is cleaning up, so that a stop neither skips nor interrupts it.

Code that handles a cancel or a step's failure shows that at run time. On the way out of a `try` that succeeded, nothing
says that a `finally` block is running. But the compiler writes each such block twice, and the copy for exceptions gives
its lines away. This file alone reads bytecode.
"""

import asyncio
import dis
import sys
from collections.abc import Iterable
from itertools import pairwise
from types import CodeType, FrameType
from typing import NamedTuple

from inturn.app.errors import Cancelled, StepFailed

# An attribute of the CancelledError with which the job's own code interrupted a step.
INTERRUPTED_A_STEP = "inturn_interrupted_a_step"

_EXITS = ("__aexit__", "aclose")
_EXCEPT_CLAUSE = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
_CALLS_AND_AWAITS = ("CALL", "GET_AWAITABLE", "YIELD_VALUE")
_PUSH_EXC_INFO = dis.opmap["PUSH_EXC_INFO"]
_MAX_CAUSES = 20
_MAX_CACHED = 4_096


class Lines(NamedTuple):
    """Those of a function's lines that call or await in a certain kind of block."""

    code: CodeType
    in_finally: frozenset[int | None]
    in_any_handler: frozenset[int | None]
    is_exit: bool


# By id, since hashing a code object takes longer than all the rest of the check.
_lines: dict[int, Lines] = {}


def is_cleaning_up(frame: FrameType | None, task: asyncio.Task[object]) -> bool:
    """For the task that is running now, from this frame of it outward."""
    if (error := sys.exception()) is not None and (isinstance(error, asyncio.CancelledError) or _needs_cleanup(error)):
        return True
    top = getattr(task.get_coro(), "cr_frame", None)
    while frame:
        lines = _lines.get(id(frame.f_code)) or lines_of(frame.f_code)
        if lines.is_exit or (lines.in_finally and frame.f_lineno in lines.in_finally):
            return True
        frame = None if frame is top else frame.f_back
    return False


def may_be_cleaning_up(frames: Iterable[FrameType]) -> bool:
    """For a task that is waiting, whose exception cannot be seen. Any handler counts."""
    return any((lines := lines_of(frame.f_code)).is_exit or frame.f_lineno in lines.in_any_handler for frame in frames)


def has_handlers(code: CodeType) -> bool:
    """Whether it has a `try` or a `with`. Only every other byte is an operation."""
    return _PUSH_EXC_INFO in code.co_code[::2]


def _needs_cleanup(error: BaseException | None, depth: int = 0) -> bool:
    if error is None or depth > _MAX_CAUSES:
        return False
    if isinstance(error, Cancelled | StepFailed | GeneratorExit) or hasattr(error, INTERRUPTED_A_STEP):
        return True
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return any(_needs_cleanup(each, depth + 1) for each in (*members, error.__cause__ or error.__context__))


def lines_of(code: CodeType) -> Lines:
    if id(code) not in _lines:
        if len(_lines) >= _MAX_CACHED:
            _lines.clear()
        # A TaskGroup's exit is where its tasks do their ordinary work.
        is_exit = code.co_name in _EXITS and code.co_filename != asyncio.taskgroups.__file__
        _lines[id(code)] = Lines(code, *_read_handlers(code), is_exit)
    return _lines[id(code)]


def _read_handlers(code: CodeType) -> tuple[frozenset[int | None], frozenset[int | None]]:
    if not has_handlers(code):
        return frozenset(), frozenset()
    bytecode = dis.Bytecode(code)
    entries = vars(bytecode)["exception_entries"]
    handlers = {offset: entry.target for entry in entries for offset in range(entry.start, entry.end, 2)}
    instructions = list(bytecode)
    # The code of a handler is itself covered by one, which restores the previous exception.
    starts = {each.offset for each in instructions if each.opname == "PUSH_EXC_INFO"}
    blocks = {handlers[start] for start in starts}
    blocks -= {handlers.get(each.offset) for each in instructions if each.opname == "WITH_EXCEPT_START"}
    clauses = {handlers.get(each.offset) for each in instructions if each.opname in _EXCEPT_CLAUSE}
    # A bare `except` begins by dropping the exception.
    clauses |= {handlers[a.offset] for a, b in pairwise(instructions) if a.offset in starts and b.opname == "POP_TOP"}

    def is_inside(offset: int, wanted: set[int]) -> bool:
        if (target := handlers.get(offset)) is None:
            return False
        # Code that a handler guards is not in that handler, but is wherever the whole statement is.
        return (
            is_inside(handlers[target], wanted) if target in starts else target in wanted or is_inside(target, wanted)
        )

    def lines_in(wanted: set[int]) -> frozenset[int | None]:
        acting = (each for each in instructions if each.opname.startswith(_CALLS_AND_AWAITS))
        inside = (each.positions for each in acting if wanted and is_inside(each.offset, wanted))
        return frozenset(positions.lineno for positions in inside if positions and positions.lineno)

    return lines_in(blocks - clauses), lines_in(blocks)
