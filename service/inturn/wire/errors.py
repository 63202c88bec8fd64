"""The root of inturn's errors, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError

_PROBLEMS_SHOWN = 5


class InturnError(Exception):
    """Base class of the errors that inturn raises."""


class InvalidRequest(InturnError, ValueError):
    """A job, message or argument breaks the rules. `field` names the culprit where there is one."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class TooLargeForBroker(InvalidRequest):
    """A job or callback is within inturn's limit, but past the broker's."""

    def __init__(self, subject: str, size: int, limit: int, also: str = "") -> None:
        super().__init__(
            f"{subject} is {size:,} bytes, and this broker takes {limit:,} at most (its max_message_size). "
            f"{also}Keep large data elsewhere and send its address, or raise that limit."
        )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint to append to an error, or nothing if no choice is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[close[0]]}"?' if close else ""


def unknown_job(name: str, app: str, known: Iterable[str]) -> str:
    return f'No job named "{name}" in app "{app}".{did_you_mean(name, known)}'


def explain(error: ValidationError, noun: str, known: Iterable[str] = ()) -> InvalidRequest:
    """Pydantic's findings as sentences. Values are left out, since they may be secrets."""
    # A misspelt name also makes the right one go missing; the misspelling is the cause.
    problems = sorted(error.errors(include_input=False), key=lambda found: found["type"] != "extra_forbidden")
    fields = [".".join(map(str, problem["loc"]))[:100] for problem in problems[:_PROBLEMS_SHOWN]]
    sentences = []
    for field, problem in zip(fields, problems, strict=False):
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "extra_forbidden":
            sentences.append(f'Unknown {noun} "{field}".{did_you_mean(field, known)}')
        elif problem["type"] == "missing":
            sentences.append(f'The {noun} "{field}" is missing.')
        else:
            sentences.append(f'Bad {noun} "{field}": {message}.' if field else f"{message}.")
    return InvalidRequest(" ".join(sentences), fields[0] or None)


class SignalTimeout(InturnError, TimeoutError):
    """No signal came in time."""
