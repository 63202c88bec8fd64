"""The secrets that an error may quote: those of the running job's arguments, and those that its code had at hand."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice, takewhile
from traceback import walk_stack, walk_tb
from types import FrameType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from inturn.app.context import running_job
from inturn.wire.masking import hide_in_text
from inturn.wire.values.describing import SECRETS

# A variable may lead to any amount of data, and a job can fail many thousand times a minute.
_MOST_VALUES, _MOST_MEMBERS, _MOST_DEPTH, _MOST_CAUSES = 2_000, 100, 4, 10
_LIBRARIES = sys.stdlib_module_names | {"inturn", "anyio", "httpcore", "httpx", "pydantic", "structlog", "urllib3"}
_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})

_of_arguments: ContextVar[frozenset[str]] = ContextVar("inturn_secrets", default=frozenset())


def note_arguments(arguments: dict[str, Any]) -> frozenset[str]:
    """For the rest of this task, since its code may keep no more of a secret than the text."""
    _of_arguments.set(frozenset(_secrets_in(list(arguments.values()), sys.maxsize)))
    return _of_arguments.get()


@contextmanager
def hiding(secrets: frozenset[str]) -> Iterator[None]:
    """For describing a job's error outside its task, with what `note_arguments` gave."""
    previous = _of_arguments.set(secrets)
    try:
        yield
    finally:
        _of_arguments.reset(previous)


def without_secrets(text: str, error: BaseException | None = None) -> str:
    if error is None:
        return hide_in_text(text, _of_arguments.get())
    # The stack leads from a step to its job's function, and ends at the event loop.
    stack = takewhile(
        lambda frame: _package_of(frame) != "asyncio", (frame for frame, _ in walk_stack(sys._getframe()))
    )
    frames = chain((frame for each in _causes(error) for frame, _ in walk_tb(each.__traceback__)), stack)
    at_hand = [value for frame in dict.fromkeys(frames) for value in _variables_of(frame)]
    if context := running_job.get():
        at_hand.append(context.resources)
    found = _secrets_in(at_hand, _MOST_VALUES)
    return hide_in_text(text, chain(_of_arguments.get(), found))


def _causes(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in islice(found, _MOST_CAUSES):
        members = each.exceptions[:_MOST_CAUSES] if isinstance(each, BaseExceptionGroup) else ()
        found += filter(None, (each.__cause__ or each.__context__, *members))
    return found


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _variables_of(frame: FrameType) -> list[Any]:
    if _package_of(frame) in _LIBRARIES:
        return []
    return [*frame.f_locals.values(), *(frame.f_globals.get(name) for name in frame.f_code.co_names)]


def _secrets_in(level: list[Any], most: int) -> Iterator[str]:
    """Nearest first. It goes by types alone, so that no lazy object of the app's is woken."""
    is_bounded, seen, depth = most < sys.maxsize, set[int](), 0
    while level := level[:most]:
        most, members, depth = most - len(level), list[Any](), depth + 1
        for value in level:
            if issubclass(type(value), SECRETS):
                yield from _texts_of(value.get_secret_value())
            elif id(value) not in seen and not (is_bounded and (depth > _MOST_DEPTH or len(members) >= most)):
                seen.add(id(value))
                found = _members_of(value, _MOST_MEMBERS if is_bounded else None)
                members += [member for member in found if type(member) not in _PLAIN]
        level = members


def _members_of(value: Any, most: int | None) -> list[Any]:
    kind = type(value)
    if kind is dict:
        return list(islice(value.values(), most))
    if kind in _PLAIN:
        return []
    if kind in (list, set, frozenset, deque) or issubclass(kind, tuple):
        return list(islice(value, most))
    if kind is not SimpleNamespace and kind is not ModuleType and str(kind.__module__).partition(".")[0] in _LIBRARIES:
        return []
    try:
        return list(islice(object.__getattribute__(value, "__dict__").values(), most))
    except (AttributeError, TypeError):
        slots = (each for each in vars(kind).values() if type(each) is MemberDescriptorType)
        return [getattr(value, each.__name__, None) for each in slots]


def _texts_of(secret: Any) -> Iterator[str]:
    if isinstance(secret, dict | list | tuple):
        for member in secret.values() if isinstance(secret, dict) else secret:
            yield from _texts_of(member)
    elif isinstance(secret, bytes):
        yield from (secret.decode(errors="replace"), repr(secret)[2:-1])
    else:
        yield str(secret)
