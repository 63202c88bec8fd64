"""What a step's `fail_if` and `until` make of an answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypedDict, TypeGuard

from inturn.app.errors import Fail
from inturn.declarative.conditions import Condition
from inturn.declarative.templates import Values
from inturn.wire.times import format_duration


class NotYet(TypedDict):
    """What a poll records in place of an answer that did not meet `until`.

    It has all that the job goes by, so that editing `every` or `within` cannot make a replay differ.
    """

    since: datetime
    wait: timedelta


def is_not_yet(result: Any) -> TypeGuard[NotYet]:
    # No service can answer with this, as JSON has no timedelta.
    return isinstance(result, dict) and isinstance(result.get("wait"), timedelta)


@dataclass(frozen=True)
class Polling:
    until: Condition
    every: timedelta
    within: timedelta


@dataclass(frozen=True)
class Checks:
    fail_if: Sequence[Condition] = ()
    polling: Polling | None = None

    @property
    def reads_answer(self) -> bool:
        conditions = [*self.fail_if, *([self.polling.until] if self.polling else [])]
        return any(use.path[0] == "answer" for condition in conditions for use in condition.uses)

    def raise_if_failed(self, values: Values, describe: Callable[[str], str]) -> None:
        """`describe` adds what came to an error's message, and masks the secrets in both."""
        for condition in self.fail_if:
            if _holds(condition, values, describe):
                raise Fail(describe(f"{condition} is true."))

    def not_yet(
        self, values: Values, describe: Callable[[str], str], since: datetime | None, now: datetime
    ) -> NotYet | None:
        """None if the step is done. `since` is when its first poll was answered, unless this is that one."""
        polling, since = self.polling, since or now
        if polling is None or _holds(polling.until, values, describe):
            return None
        left = since + polling.within - now
        if left <= timedelta():
            within = format_duration(polling.within // timedelta(milliseconds=1))
            raise Fail(describe(f"{polling.until} is still false after {within}."))
        return NotYet(since=since, wait=min(polling.every, left))


def _holds(condition: Condition, values: Values, describe: Callable[[str], str]) -> bool:
    try:
        return condition.holds(values)
    except Fail as failure:
        cause = str(failure)
    # Raised out here, so that the traceback does not carry the message before it was masked.
    raise Fail(describe(cause))
