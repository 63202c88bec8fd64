"""`inturn campaign run`, `status`, `pause`, `resume`, `cancel` and `failures`."""

import asyncio
import sys
from shlex import quote
from typing import Annotated

import cyclopts
from cyclopts import Parameter
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from inturn.cli.common.arguments import read_json_object, split_words
from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import as_json, counted, note, plain, print_json, print_table, progress_console, say, when
from inturn.cli.common.target import DEFAULT_TARGET, Target
from inturn.client.campaigns import CampaignHandle
from inturn.wire.recurring import CampaignStatus
from inturn.wire.times import format_duration

_REFRESH_SECONDS = 0.5
_REFRESHES_PER_LOG_LINE = 20
_BAR_WIDTH = 40
_INSTANCES_LISTED = 100


Instance = Annotated[str | None, Parameter(help="Which instance. Runs of different instances go side by side.")]
RunId = Annotated[str | None, Parameter(help="A run's id. If another run has begun since, nothing is done.")]

campaign = cyclopts.App(name="campaign", help="Run, watch, pause, resume or cancel a campaign or rollout.")


@campaign.command(sort_key=0)
async def run(
    name: str,
    /,
    *words: str,
    args: str | None = None,
    instance: Instance = None,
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
        status = await handle.run(arguments, instance=instance, dry_run=dry_run)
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
async def status(
    name: str | None = None,
    /,
    *,
    instance: Instance = None,
    after: str = "",
    watch: bool = False,
    target: Target = DEFAULT_TARGET,
) -> Exit | None:
    """Show the current or latest run of one campaign, or of all.

    Args:
        name: The campaign or rollout.
        after: List the instances whose name comes after this.
        watch: Show its progress until the run ends, and exit as `run` does.
    """
    if (watch or instance or after) and name is None:
        raise CommandError("--watch, --instance and --after need a campaign's name.")
    async with target.connect() as client:
        if name is None:
            runs = [[each, *await _instances(client.campaign(each.name), "")] for each in await client.campaigns()]
            _list([each for group in runs for each in group], target)
            return None
        handle = client.campaign(name)
        if after:
            _list(await _instances(handle, after), target)
            return None
        latest = await handle.status(instance=instance)
        others = [] if instance or watch or target.json else await _instances(handle, "")
        if watch:
            latest = await _follow(handle, latest)
    _show(latest, target)
    if others:
        _list(others, target)
    return _exit_for(latest) if watch else None


@campaign.command(sort_key=2)
async def pause(name: str, /, *, instance: Instance = None, run: RunId = None, target: Target = DEFAULT_TARGET) -> None:
    """Begin no further item. Those under way finish."""
    async with target.connect() as client:
        _show(await client.campaign(name).pause(instance=instance, run=run), target)


@campaign.command(sort_key=3)
async def resume(
    name: str, /, *, instance: Instance = None, run: RunId = None, target: Target = DEFAULT_TARGET
) -> None:
    """Go on with a run that is paused, or that failed because its source did."""
    async with target.connect() as client:
        _show(await client.campaign(name).resume(instance=instance, run=run), target)


@campaign.command(sort_key=4)
async def cancel(
    name: str, /, *, instance: Instance = None, run: RunId = None, target: Target = DEFAULT_TARGET
) -> None:
    """Skip the remaining items. A rollout also cancels the jobs that it has submitted."""
    async with target.connect() as client:
        _show(await client.campaign(name).cancel(instance=instance, run=run), target)


@campaign.command(sort_key=5)
async def failures(
    name: str,
    /,
    *,
    instance: Instance = None,
    run: str | None = None,
    csv: bool = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List who failed in a run, and why. Those that have been retried or dropped since are left out.

    Args:
        name: The campaign or rollout.
        run: A run's id. By default the current or latest run.
        csv: Print CSV that is safe to open in a spreadsheet.
    """
    if csv and target.json:
        raise CommandError("Give --csv or --json, not both.")
    async with target.connect() as client:
        found = await client.campaign(name).failures(instance=instance, run=run)
    if target.json:
        print_json(found)
        return
    if csv:
        text = found.to_csv()
        say(text.replace("\r\n", "\n")) if sys.stdout.isatty() else sys.stdout.buffer.write(text.encode())
    elif found.failures:
        rows = [(each.key or each.position, as_json(each.item), each.error, each.ref) for each in found.failures]
        print_table(["key" if found.failures[0].key else "position", "item", "error", "ref"], rows)
    gone = (found.failed or 0) - len(found.failures)
    more = f" {gone:,} more have been retried or dropped since." if gone > 0 else ""
    note(f"{counted(len(found.failures), 'failure')} in run {found.run}.{more}")


async def _instances(handle: CampaignHandle, after: str) -> list[CampaignStatus]:
    found = await handle.instances(after=after, limit=_INSTANCES_LISTED + 1)
    if len(found) > _INSTANCES_LISTED:
        found.pop()
        note(f"For more instances: `inturn campaign status {handle.name} --after {quote(found[-1].instance or '')}`.")
    return found


async def _follow(handle: CampaignHandle, latest: CampaignStatus) -> CampaignStatus:
    console, run_id, refreshes = progress_console(), latest.id, 0
    try:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            while latest.is_active:
                if console.is_terminal:
                    bar = ProgressBar(latest.total, _tried(latest), width=_BAR_WIDTH)
                    live.update(Group(Text(plain(_progress(latest))), bar), refresh=True)
                elif refreshes % _REFRESHES_PER_LOG_LINE == 0:
                    note(_progress(latest))
                refreshes += 1
                await asyncio.sleep(_REFRESH_SECONDS)
                latest = await handle.status(instance=latest.instance, run=run_id)
    except asyncio.CancelledError:
        note(f"The run goes on. `inturn campaign cancel {_words_for(latest)}` stops it.")
        raise
    return latest


def _show(latest: CampaignStatus, target: Target) -> None:
    if target.json:
        print_json(latest)
        return
    if latest.id is None:
        say(f'"{_title(latest)}" has never run.')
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
        note(f"`inturn campaign failures {_words_for(latest)}` shows what failed.")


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
                    _title(each),
                    each.kind,
                    each.state,
                    *(f"{getattr(each, column):,}" for column in columns),
                    when(each.started),
                ]
                for each in runs
            ),
        )


def _progress(latest: CampaignStatus) -> str:
    done = _tried(latest)
    share = f" of {latest.total:,} ({done * 100 // latest.total}%)" if latest.total else ""
    parts = [
        f"{_title(latest)}: {latest.state}" + (", but the app is paused" if latest.app_paused else ""),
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


def _title(latest: CampaignStatus) -> str:
    return latest.name if latest.instance is None else f"{latest.name}/{latest.instance}"


def _words_for(latest: CampaignStatus) -> str:
    instance = "" if latest.instance is None else f" --instance {quote(latest.instance)}"
    return f"{latest.name}{instance} --run {quote(latest.id or '')}"


def _tried(latest: CampaignStatus) -> int:
    """Skipped items were never tried, so a run that was cut short does not look complete."""
    return latest.sent + latest.failed


def _exit_for(latest: CampaignStatus) -> Exit | None:
    return None if latest.state in ("succeeded", "idle") and not latest.failed else Exit.FAILED
