"""`inturn schedule`, and `inturn campaign run`, `status`, `pause`, `resume` and `cancel`."""

import asyncio

import cyclopts
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from inturn.cli.common.arguments import read_json_object, split_words
from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import as_json, counted, note, plain, print_json, print_table, progress_console, say, when
from inturn.cli.common.target import DEFAULT_TARGET, Target
from inturn.client.campaigns import CampaignHandle
from inturn.wire.errors import did_you_mean
from inturn.wire.recurring import CampaignStatus
from inturn.wire.times import format_duration

_REFRESH_SECONDS = 0.5
_REFRESHES_PER_LOG_LINE = 20
_BAR_WIDTH = 40


async def schedule(name: str | None = None, /, *, target: Target = DEFAULT_TARGET) -> None:
    """List the next and last firings of the schedules, campaigns and rollouts that have a cron expression.

    Args:
        name: Only this one.
    """
    async with target.connect() as client:
        schedules = await client.schedules()
    if name is not None:
        names = [each.name for each in schedules]
        if name not in names:
            raise CommandError(f'No schedule named "{name}".{did_you_mean(name, names)}', Exit.NOT_FOUND)
        schedules = [schedules[names.index(name)]]
    if target.json:
        print_json(schedules)
    elif not schedules:
        note(f'App "{client.app}" has no schedules.')
    else:
        print_table(
            ["name", "runs", "key", "cron", "time zone", "next", "last"],
            (
                [each.name, each.job or each.kind, each.key, each.cron, each.timezone, when(each.next), when(each.last)]
                for each in schedules
            ),
        )


campaign = cyclopts.App(name="campaign", help="Run, watch, pause, resume or cancel a campaign or rollout.")


@campaign.command(sort_key=0)
async def run(
    name: str,
    /,
    *words: str,
    args: str | None = None,
    dry_run: bool = False,
    detach: bool = False,
    target: Target = DEFAULT_TARGET,
) -> Exit | None:
    """Start a run now and show its progress. Exits with 1 if it stops early or any item fails.

    Args:
        name: The campaign or rollout.
        words: The run's arguments, as `name=text`, `name:=JSON` or one JSON object.
        args: The arguments as one JSON object.
        dry_run: Count the audience and send nothing.
        detach: Return once the run has begun.
    """
    arguments = (read_json_object(args) if args else {}) | split_words(words, 0)[1]
    async with target.connect() as client:
        handle = client.campaign(name)
        status = await handle.run(arguments, dry_run=dry_run)
        if not (dry_run or detach):
            status = await _follow(handle, status)
    if dry_run and status.state != "succeeded":
        raise CommandError(status.error or f"The dry run was {status.state}.", Exit.FAILED)
    if dry_run and not target.json:
        say(f'"{name}" would go to {counted(status.audience, "item")}. Nothing was sent.')
    else:
        _show(status, target)
    return None if detach else _exit_for(status)


@campaign.command(sort_key=1)
async def status(name: str | None = None, /, *, watch: bool = False, target: Target = DEFAULT_TARGET) -> Exit | None:
    """Show the current or latest run of one campaign, or of all.

    Args:
        name: The campaign or rollout.
        watch: Show its progress until the run ends, and exit as `run` does.
    """
    if watch and name is None:
        raise CommandError("--watch needs a campaign's name.")
    async with target.connect() as client:
        if name is None:
            _list(await client.campaigns(), target)
            return None
        handle = client.campaign(name)
        latest = await handle.status()
        if watch:
            latest = await _follow(handle, latest)
    _show(latest, target)
    return _exit_for(latest) if watch else None


@campaign.command(sort_key=2)
async def pause(name: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Begin no further item. Those under way finish."""
    async with target.connect() as client:
        _show(await client.campaign(name).pause(), target)


@campaign.command(sort_key=3)
async def resume(name: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Go on with a run that is paused, or that failed because its source did."""
    async with target.connect() as client:
        _show(await client.campaign(name).resume(), target)


@campaign.command(sort_key=4)
async def cancel(name: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Skip the remaining items. A rollout also cancels the jobs that it has submitted."""
    async with target.connect() as client:
        _show(await client.campaign(name).cancel(), target)


async def _follow(handle: CampaignHandle, latest: CampaignStatus) -> CampaignStatus:
    console, run_id, refreshes = progress_console(), latest.id, 0
    try:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            while latest.is_active:
                if console.is_terminal:
                    bar = ProgressBar(latest.total, _settled(latest), width=_BAR_WIDTH)
                    live.update(Group(Text(plain(_progress(latest))), bar), refresh=True)
                elif refreshes % _REFRESHES_PER_LOG_LINE == 0:
                    note(_progress(latest))
                refreshes += 1
                await asyncio.sleep(_REFRESH_SECONDS)
                latest = await handle.status(run=run_id)
    except asyncio.CancelledError:
        note(f"The run goes on. `inturn campaign cancel {handle.name}` stops it.")
        raise
    return latest


def _show(latest: CampaignStatus, target: Target) -> None:
    if target.json:
        print_json(latest)
        return
    if latest.id is None:
        say(f'"{latest.name}" has never run.')
        return
    say(_progress(latest))
    details = {
        "run": latest.id,
        "arguments": latest.args and as_json(latest.args),
        "started": when(latest.started),
        "ended": when(latest.ended),
        "slowed until": when(latest.slowed_until),
        "error": latest.error,
    }
    print_table([], [(label, value) for label, value in details.items() if value], indent=2)
    if latest.failed:
        job = f" --job inturn.item.{latest.name}" if latest.kind == "campaign" else ""
        note(f"`inturn dead list{job}` shows what failed.")


def _list(runs: list[CampaignStatus], target: Target) -> None:
    if target.json:
        print_json(runs)
    elif not runs:
        note("The app has no campaigns or rollouts.")
    else:
        columns = ["sent", "failed", "retrying", "skipped", "pending"]
        print_table(
            ["name", "kind", "state", *columns, "started"],
            (
                [
                    each.name,
                    each.kind,
                    each.state,
                    *(f"{getattr(each, column):,}" for column in columns),
                    when(each.started),
                ]
                for each in runs
            ),
        )


def _progress(latest: CampaignStatus) -> str:
    done = _settled(latest)
    share = f" of {latest.total:,} ({done * 100 // latest.total}%)" if latest.total else ""
    parts = [
        f"{latest.name}: {latest.state}",
        f"{done:,}{share} done",
        f"{latest.sent:,} sent, {latest.failed:,} failed, {latest.retrying:,} retrying, {latest.skipped:,} skipped",
    ]
    if latest.waves:
        parts.append(f"wave {latest.wave} of {latest.waves}")
    if latest.rate:
        parts.append(f"{latest.rate:,.0f}/s" if latest.rate >= 10 else f"{latest.rate:.2g}/s")
    if latest.seconds_left is not None:
        parts.append(f"{format_duration(max(round(latest.seconds_left), 1) * 1000)} left")
    return " | ".join(parts)


def _settled(latest: CampaignStatus) -> int:
    return latest.sent + latest.failed + latest.skipped


def _exit_for(latest: CampaignStatus) -> Exit | None:
    return None if latest.state in ("succeeded", "idle") and not latest.failed else Exit.FAILED
