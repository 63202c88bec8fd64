"""The part of `App` that holds schedules, campaigns and rollouts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from inturn.app.audience import Amount
from inturn.app.campaigns import CampaignDefinition, Paged, RolloutDefinition, ScheduleDefinition
from inturn.app.jobs import F, Jobs, _name_of, checked_count, checked_name, checked_retry, checked_timeout
from inturn.app.limits import checked_limits
from inturn.app.retry import Retry
from inturn.wire.cron import Cron
from inturn.wire.envelope import checked_key
from inturn.wire.errors import InvalidRequest
from inturn.wire.permits import OWN_LIMIT, Limit
from inturn.wire.times import Duration, Moment, to_deadline, to_millis, to_rate
from inturn.wire.values.packing import pack_arguments

DEFAULT_CONCURRENCY = 100
MAX_CAMPAIGN_CONCURRENCY = 20_000
DEFAULT_BATCH_CONCURRENCY = 8
# Each call that takes a list is a job, and an entry in the run's memo.
MAX_BATCH_CONCURRENCY = 200
# More of even the smallest items would not fit one message.
MAX_BATCH = 5_000
# Each device under way is an entry in the rollout's memo.
MAX_ROLLOUT_CONCURRENCY = 2_000
_SOURCE_RETRY = Retry(attempts=5)


class Recurring(Jobs):
    @cached_property
    def schedules(self) -> dict[str, ScheduleDefinition]:
        return {}

    @cached_property
    def campaigns(self) -> dict[str, Paged]:
        """Rollouts too."""
        return {}

    def schedule(
        self,
        name: str,
        job: str | Callable[..., Any],
        *,
        cron: str,
        timezone: str = "UTC",
        key: str | int | None = None,
        args: Mapping[str, Any] | BaseModel | None = None,
        expires: Duration | None = None,
    ) -> None:
        """Submit a job at each firing of a cron expression, once however many workers run.

        Args:
            key: The schedule's name by default, so that its firings never overlap.
            expires: How long after its firing time the job may still start.
        """
        schedule = ScheduleDefinition(
            self._free_name(name, "schedule"),
            job,
            Cron(cron, timezone),
            checked_key(name if key is None else key),
            pack_arguments(args, public=True, reparsed=True),
            None if expires is None else to_millis(expires),
        )
        # A job given by name may be defined further down.
        if not isinstance(job, str):
            self.job_named(job)
        self.schedules[name] = schedule

    def campaign(
        self,
        *,
        source: Callable[..., Any],
        name: str | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
        page_size: int = 1000,
        batch: int | None = None,
        concurrency: int | None = None,
        timeout: Duration = "1m",
        rate: str | float | None = None,
        limits: Iterable[Limit] = (),
        retry: Retry | None = None,
        expires: Duration | Moment | None = None,
        abort_above: int | str | None = None,
        at_most_once: bool = False,
        count: Callable[..., Any] | None = None,
        source_retry: Retry = _SOURCE_RETRY,
    ) -> Callable[[F], F]:
        """Call a function for each item of a source, on a cron schedule or on request.

        Args:
            source: Takes (cursor, size, firing) and returns a Page. The first cursor is None.
            batch: Call the function with lists of up to this many items. It returns None, or the errors by position.
            concurrency: The most calls of a run that are under way, across all workers: 100, or 8 with `batch`.
            timeout: For each call.
            rate: The most attempts at a run's items, such as "500/s", across all workers.
            limits: From `app.limit`. Each call of the function takes them all.
            expires: A time, or a duration from the firing, after which the remaining items are skipped.
            abort_above: Stop once more items than this have failed: a number, or a share such as "2%".
            at_most_once: Skip an item that may have been sent, rather than repeat it.
            count: Gives the audience's size, for the time left. It takes the firing, or nothing.
        """
        if at_most_once and retry and retry.attempts != 1:
            raise ValueError("A campaign with at_most_once=True repeats no item, so it takes no retry=.")
        if batch is not None and checked_count(batch, "batch") > MAX_BATCH:
            raise ValueError(f"batch may be at most {MAX_BATCH:,}, not {batch:,}.")
        if concurrency is None:
            concurrency = DEFAULT_BATCH_CONCURRENCY if batch else DEFAULT_CONCURRENCY
        options: dict[str, Any] = _paging(cron, timezone, page_size, expires, abort_above, source_retry) | {
            "concurrency": _checked_concurrency(
                concurrency, MAX_BATCH_CONCURRENCY if batch else MAX_CAMPAIGN_CONCURRENCY
            ),
            "batch": batch,
            "timeout": checked_timeout(timeout),
            "retry": checked_retry(retry),
            "rate": None if rate is None else to_rate(rate),
            "limits": checked_limits(limits, self.limits),
        }

        def register(handler: F) -> F:
            own_name = self._free_name(_name_of(handler, name), "campaign")
            self.campaigns[own_name] = CampaignDefinition(
                name=own_name, handler=handler, source=source, count=count, at_most_once=at_most_once, **options
            )
            return handler

        return register

    def rollout(
        self,
        name: str,
        job: str | Callable[..., Any],
        *,
        source: Callable[..., Any],
        key: Callable[[Any], str | int],
        args: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None = None,
        waves: Sequence[int | str] = ("100%",),
        abort_above: int | str | None = None,
        concurrency: int | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
        page_size: int = 1000,
        expires: Duration | Moment | None = None,
        count: Callable[..., Any] | None = None,
        source_retry: Retry = _SOURCE_RETRY,
    ) -> None:
        """Submit a job for each device of a source, a wave at a time.

        Args:
            key: Gives a device's key.
            args: The job's arguments, or a function of the device that gives them. A run's own go on top.
            waves: How far each wave takes the rollout: a number of devices, or a share such as "10%".
            abort_above: Stop once more jobs than this have failed: a number, or a share of the waves so far.
            concurrency: The most jobs submitted and not ended. By default the job's own concurrency, or 100.
        """
        definition = self.job_named(job)
        if not callable(key):
            raise TypeError("key= takes a function of the device, such as key=lambda device: device.name.")
        if concurrency is None:
            own = (limit.concurrency for limit in definition.limits if limit.name.startswith(OWN_LIMIT))
            concurrency = min(next(own, None) or DEFAULT_CONCURRENCY, MAX_ROLLOUT_CONCURRENCY)
        self.campaigns[name] = RolloutDefinition(
            name=self._free_name(name, "rollout"),
            job=definition,
            source=source,
            count=count,
            key=key,
            args=args or {},
            waves=_checked_waves(waves),
            concurrency=_checked_concurrency(concurrency, MAX_ROLLOUT_CONCURRENCY),
            **_paging(cron, timezone, page_size, expires, abort_above, source_retry),
        )

    def check(self) -> None:
        super().check()
        for schedule in self.schedules.values():
            try:
                self.job_named(schedule.job).arguments.check(schedule.args)
            except InvalidRequest as error:
                raise InvalidRequest(f'Schedule "{schedule.name}": {error}', error.field) from None
        for campaign in self.campaigns.values():
            campaign.check()

    def _free_name(self, name: str, what: str) -> str:
        if checked_name(name, what) in self.schedules or name in self.campaigns:
            raise ValueError(f'App "{self.name}" already has a schedule, campaign or rollout named "{name}".')
        return name


def _paging(
    cron: str | None,
    timezone: str,
    page_size: int,
    expires: Duration | Moment | None,
    abort_above: int | str | None,
    source_retry: Retry,
) -> dict[str, Any]:
    if expires is not None:
        to_deadline(expires, 0)
    return {
        "cron": None if cron is None else Cron(cron, timezone),
        "timezone": Cron("@daily", timezone).timezone,
        "page_size": checked_count(page_size, "page_size"),
        "expires": expires,
        "abort_above": None if abort_above is None else Amount.read(abort_above, "abort_above"),
        "source_retry": checked_retry(source_retry),
    }


def _checked_concurrency(concurrency: int, most: int) -> int:
    if checked_count(concurrency, "concurrency") > most:
        raise ValueError(f"concurrency may be at most {most:,}, not {concurrency:,}.")
    return concurrency


def _checked_waves(waves: Sequence[int | str]) -> list[Amount]:
    if not isinstance(waves, list | tuple) or not waves:
        raise ValueError(f'waves takes a list, such as [5, "10%", "100%"], not {waves!r}.')
    amounts = [Amount.read(wave, "A wave") for wave in waves]
    for is_share in (True, False):
        values = [Fraction(0), *(amount.value for amount in amounts if amount.is_share == is_share)]
        if any(later <= earlier for earlier, later in pairwise(values)):
            raise ValueError(f"Each wave says how far the rollout has come by its end, so {waves!r} must grow.")
    return amounts
