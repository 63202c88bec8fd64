"""An exception as text that fits a record and a header, and a step's failure as the exception that its job gets."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import MemberDescriptorType
from typing import Any

import structlog

from inturn.app.codecs import StepResult
from inturn.app.errors import Fail, Interrupted, StepFailed
from inturn.app.secret_values import without_secrets
from inturn.runner.records import Failure
from inturn.wire.errors import InturnError
from inturn.wire.limits import MAX_ERROR_CHARS, MAX_TRACEBACK_CHARS
from inturn.wire.times import format_duration

log = structlog.get_logger()

_OWN_CODE = str(Path(__file__).parent)


class TimedOut(TimeoutError):
    pass


def timed_out(seconds: float, cause: BaseException | None) -> TimedOut:
    error = TimedOut(f"It timed out after {format_duration(round(seconds * 1000))}.")
    # The cancel's traceback shows where the code was stuck.
    return error.with_traceback(cause.__traceback__ if cause else None)


def describe(error: BaseException) -> str:
    if isinstance(error, InturnError | TimedOut):
        text = str(error)
    elif isinstance(error, BaseExceptionGroup):
        text = "; ".join(map(describe, error.exceptions[:5]))
    else:
        text = traceback.format_exception_only(error)[0].strip()
    # Masked before it is cut, or half a secret could slip through.
    return _encodable(without_secrets(text, error)[:MAX_ERROR_CHARS])


def trace(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if isinstance(error, StepFailed) and error.traceback and error.__cause__ is None:
        text = f"{error.traceback}\nThe above exception failed the step, which led to:\n\n{text}"
    text = without_secrets(text, error)
    if len(text) > MAX_TRACEBACK_CHARS:
        text = f"{text[: MAX_TRACEBACK_CHARS // 2]}\n  [...]\n{text[-MAX_TRACEBACK_CHARS // 2 :]}"
    return _encodable(text)


def is_final(error: BaseException) -> bool:
    return isinstance(error, Fail) or (isinstance(error, BaseExceptionGroup) and error.subgroup(Fail) is not None)


def failure_of(error: BaseException, attempts: int) -> Failure:
    classes = [_name(kind) for kind in type(error).__mro__ if _is_the_apps(kind)]
    attributes = {}
    for name, value in _attributes_of(error).items() if classes else ():
        try:
            if len(text := _attributes().write(value)) > MAX_TRACEBACK_CHARS:
                raise Fail(f"It takes more than {MAX_TRACEBACK_CHARS:,} characters as JSON.")
            attributes[name] = text
        except Fail as problem:
            # It is missing the first time too, so that a replay is no different.
            log.warning("exception_attribute_dropped", exception=classes[0], attribute=name, reason=str(problem))
    return Failure(describe(error), trace(error), attempts, False, classes or None, attributes or None)


def exception_for(step: str, failure: Failure) -> StepFailed:
    """A StepFailed that is also each of the app's own kinds of `Fail` that the step raised."""
    kinds = {kind: None for name in failure.classes or () for kind in _kinds_named(name)}
    bases = tuple(kind for kind in kinds if not any(issubclass(other, kind) for other in kinds if other is not kind))
    exception_type = _combined(bases) if bases else Interrupted if failure.interrupted else StepFailed
    exception = exception_type(step, failure.error, failure.attempts, failure.traceback)
    for name, text in (failure.attributes or {}).items():
        # A deploy may have made it a property.
        with suppress(AttributeError):
            object.__setattr__(exception, name, _attributes().read(text))
    return exception


def missing_classes(failure: Failure) -> str | None:
    missing = next((name for name in failure.classes or () if not _kinds_named(name)), None)
    return missing and f"It raised {missing}, and no one class has that name now."


def _is_the_apps(kind: type) -> bool:
    return issubclass(kind, Fail) and kind is not Fail and not issubclass(kind, StepFailed)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _kinds_named(name: str) -> list[type]:
    """A deploy may have moved the class, which is found if only one module has one of its name."""
    module, _, path = name.rpartition(":")
    alike = [kind for kind in _kinds_of(Fail) if kind.__qualname__ == path and _is_current(kind)]
    if len({kind.__module__ for kind in alike}) == 1:
        return alike
    return [kind for kind in alike if kind.__module__ == module]


def _is_current(kind: type) -> bool:
    """False for one that is left over from before its module was loaded again."""
    module, outermost = sys.modules.get(kind.__module__), kind.__qualname__.partition(".")[0]
    return module is None or hasattr(module, outermost)


def _explain_missing(error: StepFailed, name: str) -> Any:
    raise AttributeError(
        f'{type(error).__name__} has no attribute "{name}". An exception of a step keeps only the attributes '
        "that could be stored as a step's result is."
    )


def _attributes_of(error: BaseException) -> dict[str, Any]:
    members = (each for kind in type(error).__mro__ if _is_the_apps(kind) for each in vars(kind).items())
    slots = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    return vars(error) | {name: getattr(error, name) for name in slots if hasattr(error, name)}


def _kinds_of(base: type) -> Iterator[type]:
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        if _is_the_apps(kind):
            yield kind
            yield from _kinds_of(kind)


@lru_cache(maxsize=256)
def _combined(bases: tuple[type, ...]) -> type[StepFailed]:
    members: dict[str, Any] = {"__module__": bases[0].__module__, "__str__": Fail.__str__}
    if not any(hasattr(base, "__getattr__") for base in bases):
        members["__getattr__"] = _explain_missing
    return type(bases[0].__name__, (StepFailed, *bases), members)


@cache
def _attributes() -> StepResult:
    def untyped() -> Any: ...

    return StepResult(untyped, "exception")


def _encodable(text: str) -> str:
    # A file name that is not UTF-8 leaves lone surrogates in a message.
    return text.encode(errors="backslashreplace").decode()
