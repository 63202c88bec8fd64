"""The whole app at a glance, for `inturn status` with no key."""

import asyncio
from collections import Counter
from itertools import groupby

from pydantic import BaseModel, Field

from inturn.cli.common.output import counted, plain, print_table, say, when
from inturn.cli.jobs.job_views import shortened
from inturn.client import Client
from inturn.client.operations import Backlog
from inturn.wire.presence import WorkerStatus
from inturn.wire.recurring import ScheduleStatus
from inturn.wire.status import PartitionStatus, StuckKey, all_unplaced
from inturn.wire.times import from_instant

_LISTED = 20
# `inturn doctor` looks at them all.
_SCHEDULES_CHECKED = 1_000
_UNFINISHED = ("running", "waiting", "retrying", "queued", "scheduled")


class AppStatus(BaseModel):
    app: str
    workers: list[WorkerStatus]
    partitions: list[PartitionStatus]
    unowned: list[int]
    jobs: dict[str, int]
    diverged: int
    backlog: Backlog
    stuck: list[StuckKey]
    stuck_count: int
    schedules: list[ScheduleStatus] = Field(description="Of the first schedules by name, those that have a problem.")


async def read_app_status(client: Client) -> AppStatus:
    async def ask_workers() -> tuple[list[WorkerStatus], list[PartitionStatus]]:
        workers = await client.workers()
        return workers, await client.partitions() if workers else []

    (workers, partitions), backlog = await asyncio.gather(ask_workers(), client.backlog())
    jobs: Counter[str] = Counter()
    for partition in partitions:
        jobs.update(partition.jobs)
    answered = {partition.partition for partition in partitions}
    is_whole = len(answered) == len(backlog.partitions)
    schedules = await client.schedules(limit=_SCHEDULES_CHECKED) if is_whole else []
    return AppStatus(
        app=client.app,
        workers=workers,
        partitions=partitions,
        unowned=[number for number in range(len(backlog.partitions)) if number not in answered],
        jobs={state: jobs[state] for state in _UNFINISHED} if partitions else {},
        diverged=sum(each.diverged for each in partitions),
        backlog=backlog,
        stuck=sorted((key for each in partitions for key in each.stuck), key=_urgency),
        stuck_count=sum(each.stuck_count for each in partitions),
        schedules=[each for each in schedules if each.problem],
    )


def _urgency(key: StuckKey) -> tuple[bool, int, str]:
    return not key.diverged, -key.queued, key.key


def show_app_status(overview: AppStatus, *, everything: bool) -> None:
    partitions = overview.partitions
    paused = " It is paused; `inturn resume --all` releases it." if any(each.paused for each in partitions) else ""
    if not overview.workers:
        say(f'No worker of app "{overview.app}" is running. Start one with `inturn worker module:app`.')
    else:
        owned = f"{len(partitions)} of {counted(len(partitions) + len(overview.unowned), 'partition')} owned"
        say(f'App "{overview.app}": {counted(len(overview.workers), "worker")}, {owned}.{paused}')
    if overview.jobs:
        say("Jobs: " + ", ".join(f"{count:,} {state}" for state, count in overview.jobs.items()) + ".")
    if overview.diverged:
        say(f"Diverged: {counted(overview.diverged, 'job')}. Each holds its key; `inturn status KEY` says what to do.")
    backlog = overview.backlog
    unread = backlog.jobs + sum(each.unread for each in partitions)
    delayed = "" if overview.workers else f" {backlog.delayed:,} delayed,"
    say(f"In the broker: {unread:,} not read yet,{delayed} {counted(backlog.dead, 'dead letter')}.")
    if backlog.missing:
        say(f"These queues are missing: {', '.join(backlog.missing)}. Run `inturn doctor`.")
    held = [number for worker in overview.workers for number in worker.held]
    if held:
        say(f"These partitions are held by their journals, so their jobs wait: {_numbers(held)}. The cause is below.")
    if overview.workers and (unheard := [number for number in overview.unowned if number not in held]):
        say(f"No owner answered for these partitions, so their jobs wait: {_numbers(unheard)}.")
    if full := [each.partition for each in partitions if each.full]:
        say(f"These partitions hold all that --memory allows, so their backlog is not being read: {_numbers(full)}.")
    if short := [each.partition for each in partitions if each.short_of_memory]:
        say(f"In these partitions jobs wait to begin until their worker has --memory to spare: {_numbers(short)}.")
    for each in all_unplaced(partitions)[: 100 if everything else _LISTED]:
        say(plain(f'Job "{each.job}" waits on {counted(each.keys, "key")}: {each.reason}.'))
    for schedule in overview.schedules[: 100 if everything else _LISTED]:
        say(plain(f'Schedule "{schedule.name}" is {schedule.state}. {schedule.problem}'))
    if overview.workers:
        _show_workers(overview.workers)
        _show_stuck(overview.stuck, overview.stuck_count, everything)


def _show_workers(workers: list[WorkerStatus]) -> None:
    rows = [
        (
            each.worker + (" (stopping)" if each.leaving else "") + "".join(f" [{tag}]" for tag in each.tags),
            _numbers(each.owned) or None,
            f"{each.running:,} of {each.concurrency:,}",
            f"{each.finished.get('succeeded', 0):,}",
            f"{each.finished.get('failed', 0):,}",
            when(from_instant(each.started)),
        )
        for each in workers
    ]
    say()
    print_table(("worker", "partitions", "running", "succeeded", "failed", "started"), rows)
    for worker in workers:
        for problem in worker.problems:
            say(plain(f"{worker.worker}: {problem}"))


def _show_stuck(stuck: list[StuckKey], total: int, everything: bool) -> None:
    say()
    if not stuck:
        say("No key is stuck.")
        return
    shown = stuck[: 100 if everything else _LISTED]
    print_table(("stuck key", "queued", "why"), [(key.key, key.queued, shortened(key.reason or "")) for key in shown])
    if total > len(shown):
        say(f"That is {len(shown):,} of {total:,} stuck keys. `inturn stuck` lists them all.")
    which = "have diverged, or have" if stuck[0].diverged else "have"
    say(f"These {which} the most jobs waiting. See also `inturn status KEY` and `inturn jobs --state retrying`.")


def _numbers(numbers: list[int]) -> str:
    """Such as 0-7,12."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
