"""`inturn loadtest`."""

import asyncio
import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.progress import BarColumn, Progress, TextColumn

from inturn.broker.urls import parse_urls
from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import note, print_json, print_table, progress_console, say
from inturn.cli.common.target import bad_input
from inturn.dev.broker import EmbeddedBroker
from inturn.loadtest.options import Options, ScenarioName
from inturn.loadtest.report import html_report
from inturn.loadtest.result import Result, Sample
from inturn.loadtest.run import ProgressListener, run
from inturn.wire.times import to_rate, to_seconds
from inturn.worker.process import run_loop

_SECONDS_BETWEEN_LINES = 2


def loadtest(
    scenario: ScenarioName = "fleet",
    /,
    *,
    keys: int | None = None,
    skew: float | None = None,
    rate: str | None = None,
    duration: str | None = None,
    delay: str | None = None,
    payload: int | None = None,
    step_time: str | None = None,
    workers: int | None = None,
    partitions: int | None = None,
    patience: str | None = None,
    url: str | None = None,
    out: Path | None = None,
    json: Annotated[bool, Parameter(show_default=False)] = False,
) -> Exit:
    """Put a broker under load, and report speed, order and loss.

    It starts workers of its own under an app name of its own, and deletes that app when it ends.

    Args:
        scenario: Ordered three-step jobs, a burst of delayed jobs, a campaign, or waits for callbacks.
        keys: How many keys the jobs are spread over, or the size of the campaign's audience.
        skew: 0 spreads the jobs evenly. With 1, the nth key gets 1/n of the first key's share.
        rate: How fast to send, such as 500/s, whether or not the service keeps up.
        duration: How long to send.
        delay: Of each job in the delays scenario.
        payload: Bytes in each job, item or callback.
        step_time: How long each step, item or vendor takes.
        workers: How many worker processes to start on this machine.
        partitions: The app's number of partitions.
        patience: How long to wait with no progress before the rest counts as lost.
        url: The broker to load. Without it the embedded broker is used, whatever INTURN_URL says.
        out: The folder for the JSON and the HTML report. By default the current one.
        json: Print the JSON instead of the summary.
    """
    spans = {"duration": duration, "delay": delay, "step_time": step_time, "patience": patience}
    read: dict[str, float] = {}
    for name, text in (spans | {"rate": rate}).items():
        if text is not None:
            with bad_input(f"--{name.replace('_', '-')}"):
                read[name] = to_rate(text) if name == "rate" else to_seconds(text)
    options = Options.of(
        scenario, keys=keys, skew=skew, payload=payload, workers=workers, partitions=partitions, **read
    )
    if url is not None:
        parse_urls(url)
    folder = _writable(out or Path())
    with ExitStack() as stack:
        broker_pid = None
        if url is None:
            note("Starting the embedded broker")
            broker = stack.enter_context(EmbeddedBroker())
            url, broker_pid = broker.url, broker.pid
        with Progress(TextColumn("{task.description}"), BarColumn(), console=progress_console(), transient=True) as bar:
            result = run_loop(_run_until_signalled(options, url, broker_pid, _Display(bar)))
    if result is None:
        note("Interrupted. The test's workers and queues are gone.")
        return Exit.INTERRUPTED
    page = folder / f"{result.app}-{scenario}.html"
    page.write_text(html_report(result), encoding="utf-8")
    page.with_suffix(".json").write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
    if json:
        print_json(result)
    else:
        print_table([], result.figures())
        say(result.summary)
    note(f"Wrote {page} and {page.with_suffix('.json')}")
    return Exit.OK if result.passed else Exit.FAILED


async def _run_until_signalled(
    options: Options, url: str, broker_pid: int | None, shown: ProgressListener
) -> Result | None:
    running = asyncio.create_task(run(options, url, broker_pid=broker_pid, listener=shown))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup means to carry on
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    await asyncio.wait([running])
    return None if running.cancelled() else running.result()


def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CommandError(f'Bad --out: the folder "{folder}" cannot be made: {error.strerror}.') from None
    if not os.access(folder, os.W_OK):
        raise CommandError(f'The report cannot be written to "{folder}". Choose another folder with --out.')
    return folder


class _Display(ProgressListener):
    """A bar on a terminal, and a line now and then anywhere else."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("", total=None)
        self._next_line = 0.0

    def phase(self, words: str) -> None:
        self._bar.console.print(words)

    def progress(self, sample: Sample, total: int) -> None:
        words = f"{sample.seconds:.0f} s: {sample.sent:,} sent, {sample.finished:,} of {total:,} finished"
        self._bar.update(self._task, description=words, completed=sample.finished, total=total)
        if not self._bar.console.is_terminal and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            note(words)
