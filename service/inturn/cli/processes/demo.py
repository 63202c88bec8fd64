"""`inturn demo`."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter, validators
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from inturn.cli.common.exits import Exit
from inturn.cli.common.output import print_table, say
from inturn.dev.broker import EmbeddedBroker
from inturn.dev.demo.checker import DemoResult, check_devices
from inturn.dev.demo.devices import Device, Simulator
from inturn.dev.demo.run import Demo

_LOOKS = {
    "drain": ("d", "cyan"),
    "flash": ("F", "bold yellow"),
    "restore": ("r", "blue"),
    "retrying": ("!", "bold red"),
    "cut off": ("x", "bold magenta"),
    "waiting": (".", "dim"),
    "finished": ("#", "green"),
}
_FAULTS_SHOWN = 10


def demo(
    *,
    devices: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=500))] = 200,
    upgrades: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100))] = 3,
) -> Exit:
    """Watch a simulated fleet upgrade in order while a worker is killed.

    It starts an embedded RabbitMQ and three worker processes. The devices fail now and then, and one worker gets
    kill -9. The result comes from what the devices saw, and the exit code is 1 if it is bad. Nothing is left behind.

    Args:
        devices: The size of the fleet.
        upgrades: How many upgrades each device gets, one after another.
    """
    simulator = Simulator(devices, upgrades)
    say(f"Upgrading {devices} simulated devices {upgrades} times each. Starting RabbitMQ...")
    with EmbeddedBroker() as broker:
        say(f"Its management UI, while the demo lasts: {broker.management_url}")
        asyncio.run(_show(Demo(broker, simulator, say)))
    return report(check_devices(simulator.devices, upgrades))


def report(result: DemoResult) -> Exit:
    say("\nWhat the devices saw:")
    rows = {
        "steps finished": result.outcomes["done"],
        "errors, tried again": result.outcomes["error"],
        "images rejected for good": result.outcomes["rejected"],
        "steps cut off by the kill": result.outcomes["cut off"],
        "steps repeated after the kill": result.repeated,
        "steps out of order": len(result.out_of_order),
        "steps overlapping": len(result.overlapping),
        "steps missing": len(result.missing),
    }
    print_table((), [(f"{count:>6,}", what) for what, count in rows.items()])
    if result.faults:
        say("\n" + "\n".join(result.faults[:_FAULTS_SHOWN]))
        say(f"\nFAIL: faults found: {len(result.faults):,}.")
        return Exit.FAILED
    say("\nPASS: every device got every upgrade in order, one step at a time, and is back in service.")
    return Exit.OK


async def _show(run: Demo) -> None:
    console = Console(highlight=False)
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False) as live:
            await _run_showing(run, lambda: live.update(_picture(run), refresh=True), every=0.1)
    else:
        await _run_showing(run, lambda: say(_progress(run)), every=2)


async def _run_showing(run: Demo, show: Callable[[], None], *, every: float) -> None:
    async def keep_showing() -> None:
        await run.submitted.wait()
        while True:
            await asyncio.sleep(every)
            show()

    showing = asyncio.create_task(keep_showing())
    try:
        await run.run()
    finally:
        showing.cancel()
    show()


def _progress(run: Demo) -> str:
    return (
        f"{run.outcomes.total():,} of {run.total:,} upgrades ended ({run.outcomes['failed']} failed), "
        f"{run.simulator.busy.total()} devices busy, {run.simulator.outcomes['error']} errors so far"
    )


def _picture(run: Demo) -> Group:
    devices = Text.assemble(*(_LOOKS[_doing(each, run.simulator.upgrades)] for each in run.simulator.devices.values()))
    legend = Text("  ").join(Text.assemble(look, f" {name}") for name, look in _LOOKS.items())
    workers = Text("   ").join(
        Text(f"worker {worker.pid}: killed", "bold magenta")
        if worker is run.killed
        else Text(f"worker {worker.pid}: {run.simulator.busy[worker.pid]:>3} steps")
        for worker in run.workers
    )
    rows = [devices[start : start + 50] for start in range(0, len(devices), 50)]
    bar = ProgressBar(run.total, run.outcomes.total(), width=50)
    return Group("", *rows, "", legend, workers, bar, "", _progress(run))


def _doing(device: Device, upgrades: int) -> str:
    if not device.seen:
        return "waiting"
    last = device.seen[-1]
    if (last.version, last.step, last.outcome) == (upgrades, "restore", "done"):
        return "finished"
    return {None: last.step, "error": "retrying", "cut off": "cut off"}.get(last.outcome, "waiting")
