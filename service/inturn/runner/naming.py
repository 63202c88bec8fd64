"""Giving each call of a step the name under which a replay will find it.

In a job's own task that is the step's name and its occurrence. Tasks that run side by side reach their
steps in an order that a replay does not repeat, so each is a branch, named after its first call's
arguments, with occurrences of its own.
"""

import asyncio
from contextvars import ContextVar
from hashlib import blake2b
from typing import Any

from pydantic_core import PydanticSerializationError, to_json


class Branch:
    __slots__ = ("_counts", "_prefix", "_task")

    def __init__(self, task: asyncio.Task[Any] | None, prefix: str = "") -> None:
        self._task = task
        self._prefix = prefix
        self._counts: dict[str, int] = {}

    def for_task(self, task: asyncio.Task[Any], name: str, arguments: object) -> "Branch":
        """The branch of a helper task. This one is the root."""
        known = _branch.get()
        parent = known[1] if known and known[0] is self else self
        if parent._task is task:
            return parent
        label = parent.take(blake2b(_fingerprint([name, arguments, _parameters(task)]), digest_size=4).hexdigest())
        branch = Branch(task, f"{label.replace('#', '.')}/")
        _branch.set((self, branch))
        return branch

    def peek(self, name: str) -> str:
        return f"{self._prefix}{name}#{self._counts.get(name, 0) + 1}"

    def take(self, name: str) -> str:
        occurrence = self._counts[name] = self._counts.get(name, 0) + 1
        return f"{self._prefix}{name}#{occurrence}"


_branch: ContextVar[tuple[Branch, Branch] | None] = ContextVar("inturn_branch", default=None)


def _parameters(task: asyncio.Task[Any]) -> list[object]:
    """What the helper was called with. Its step may get only a connection, which tells nothing apart."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    if frame is None:
        return []
    code, values = frame.f_code, frame.f_locals
    given = (values.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return [value for value in given if isinstance(value, str | int)]


def _fingerprint(arguments: object) -> bytes:
    try:
        return to_json(_plain(arguments), bytes_mode="hex", fallback=lambda value: type(value).__name__)
    except (PydanticSerializationError, ValueError, RecursionError):
        return b""


def _plain(value: object) -> object:
    """Without what a serialiser would consume, or order differently in another process."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return [[_plain(name), _plain(item)] for name, item in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(_fingerprint(item).decode() for item in value)
    return type(value).__name__ if hasattr(value, "__next__") else value
