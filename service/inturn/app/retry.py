import random
from dataclasses import dataclass

from inturn.wire.times import Duration, to_millis

DEFAULT_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Retry:
    """How often to try, and how long to wait in between. The wait doubles from `backoff` to `max_backoff`.

    There are 3 attempts by default, or with `within` as many as fit in that time from the first failure.
    """

    attempts: int | None = None
    backoff: Duration = "1s"
    max_backoff: Duration | None = None
    """One minute by default, or `backoff` if that is longer."""
    within: Duration | None = None

    def __post_init__(self) -> None:
        if self.attempts is not None and (type(self.attempts) is not int or self.attempts < 1):
            raise ValueError(f"Retry needs attempts of 1 or more, not {self.attempts!r}. With 1 nothing is retried.")
        for duration in (self.backoff, self.max_backoff, self.within):
            if duration is not None:
                to_millis(duration)

    def next_try(self, attempts: int, first_failure: int, now: int, asked_for: int | None = None) -> int | None:
        """When to try again after so many attempts, or None to give up. `asked_for` is a RetryAfter's wait."""
        last_chance = None if self.within is None else first_failure + to_millis(self.within)
        if asked_for is not None:
            return now + asked_for if last_chance is None or now + asked_for <= last_chance else None
        most = self.attempts or (DEFAULT_ATTEMPTS if last_chance is None else None)
        if (most and attempts >= most) or (last_chance is not None and now >= last_chance):
            return None
        first = to_millis(self.backoff)
        longest = max(first, 60_000) if self.max_backoff is None else to_millis(self.max_backoff)
        # A little spread, so that jobs which failed together do not all come back together.
        wait = min(round(first * 2 ** min(attempts - 1, 40) * random.uniform(1, 1.1)), longest)
        return now + wait if last_chance is None else min(now + wait, last_chance)
