"""An exception as text that fits a record and a header."""

import traceback
from pathlib import Path

from inturn.app.errors import Fail, StepFailed
from inturn.wire.errors import InturnError
from inturn.wire.limits import MAX_ERROR_CHARS, MAX_TRACEBACK_CHARS

_OWN_CODE = str(Path(__file__).parent)


class TimedOut(TimeoutError):
    pass


def describe(error: BaseException) -> str:
    if isinstance(error, InturnError | TimedOut):
        text = str(error)
    elif isinstance(error, BaseExceptionGroup):
        text = "; ".join(map(describe, error.exceptions[:5]))
    else:
        text = traceback.format_exception_only(error)[0].strip()
    return _encodable(text[:MAX_ERROR_CHARS])


def trace(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if isinstance(error, StepFailed) and error.traceback and error.__cause__ is None:
        text = f"{error.traceback}\nThe above exception failed the step, which led to:\n\n{text}"
    if len(text) > MAX_TRACEBACK_CHARS:
        text = f"{text[: MAX_TRACEBACK_CHARS // 2]}\n  [...]\n{text[-MAX_TRACEBACK_CHARS // 2 :]}"
    return _encodable(text)


def is_final(error: BaseException) -> bool:
    return isinstance(error, Fail) or (isinstance(error, BaseExceptionGroup) and error.subgroup(Fail) is not None)


def _encodable(text: str) -> str:
    # A file name that is not UTF-8 leaves lone surrogates in a message.
    return text.encode(errors="backslashreplace").decode()
