"""Telling whether code is cleaning up, so that a cancel neither skips nor interrupts it.

On the way out of a `try` that succeeded, nothing at run time says that a `finally` block is running.
The source does.
"""

import ast
import asyncio
import linecache
import sys
from functools import cache
from types import FrameType

_EXITS = ("__aexit__", "aclose")


def caller_is_cleaning_up(task: asyncio.Task[object]) -> bool:
    """For the task that is running now."""
    top = getattr(task.get_coro(), "cr_frame", None)
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not top:
        if _cleans_up(frame):
            return True
        frame = frame.f_back
    return frame is not None and _cleans_up(frame)


def task_is_cleaning_up(task: asyncio.Task[object]) -> bool:
    """For a task that is waiting."""
    awaited: object = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        if _cleans_up(frame):
            return True
        awaited = getattr(awaited, "cr_await", None)
    return False


def _cleans_up(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name in _EXITS:
        # A TaskGroup's exit is where its tasks do their ordinary work.
        return code.co_filename != asyncio.taskgroups.__file__
    lines = _cleanup_lines(code.co_filename)
    return bool(lines) and (line := lines.get(frame.f_lineno)) is not None and line >= code.co_firstlineno


@cache
def _cleanup_lines(filename: str) -> dict[int, int]:
    """The lines in `finally` blocks and in handlers of a cancel, each with where its `try` begins."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return {}
    lines = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Try | ast.TryStar):
            handlers = [handler for handler in node.handlers if _may_catch_cancel(handler)]
            blocks: list[ast.stmt | ast.ExceptHandler] = [*handlers, *node.finalbody]
            for block in blocks:
                lines.update(dict.fromkeys(range(block.lineno, (block.end_lineno or 0) + 1), node.lineno))
    return lines


def _may_catch_cancel(handler: ast.ExceptHandler) -> bool:
    caught = ast.unparse(handler.type) if handler.type else "BaseException"
    return "BaseException" in caught or "Cancelled" in caught
