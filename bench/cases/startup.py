"""How long a short command takes, against an earlier commit."""

import asyncio
import statistics
import sys
import time

from bench.case import Case, Column, Limit
from bench.cases.replay import check_out, from_source
from bench.lab import Lab, in_lab
from bench.processes import output_of
from bench.trial import BASELINE, CHECKOUT, Figures, Trial

PAIRS = 9


def milliseconds(trial: Trial, *arguments: str) -> float:
    environment = trial.environment()
    began = time.monotonic()
    output_of([sys.executable, *arguments], " ".join(arguments), cwd=trial.folder, env=environment)
    return (time.monotonic() - began) * 1000


@in_lab
async def startup(lab: Lab) -> Figures:
    sides = {}
    for side, source in (("before", check_out(lab.trial.baseline)), ("now", CHECKOUT)):
        lab.trial = from_source(lab.trial, source)
        await lab.open_app()
        await lab.worker(lab.record(1).path)
        sides[side] = lab.trial

    times: dict[str, list[float]] = {}
    for pair in range(lab.sized(PAIRS) + 1):
        for side in sorted(sides, reverse=bool(pair % 2)):
            trial = sides[side]
            status = ("-m", "inturn", "status", "--app", trial.app_spec.name)
            for name, arguments in (("status", status), ("client", ("-c", "from inturn import Client"))):
                times.setdefault(f"{name}_{side}", []).append(await asyncio.to_thread(milliseconds, trial, *arguments))
    # The first pair compiles the bytecode.
    figures: Figures = {name: statistics.median(each[1:]) for name, each in times.items()}
    return figures | {"ratio": figures["status_now"] / figures["status_before"]}


CASES = (
    Case(
        "startup",
        "`inturn status` from start to exit, against an earlier commit",
        startup,
        (
            Column("ratio", "Share of the earlier time", 2),
            Column("status_before", "Before, ms"),
            Column("status_now", "Now, ms"),
            Column("client_before", "Importing `Client`: before, ms"),
            Column("client_now", "Importing `Client`: now, ms"),
        ),
        (Limit("ratio", 0.5),),
        runs=1,
        method=f"Medians of {PAIRS} pairs in alternating order, each side asking one idle worker of its own commit "
        f"with 16 partitions. The commit is {BASELINE}, or that of `--baseline`.",
    ),
)
