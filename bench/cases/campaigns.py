"""Campaigns over SQLite rows."""

import math
import time
from pathlib import Path

from bench.case import RSS, AtLeast, Case, Column, Limit
from bench.lab import Lab, in_lab
from bench.trial import Figures
from inturn.loadtest.app_spec import CAMPAIGN, write_audience
from inturn.loadtest.checker import Tally
from inturn.loadtest.recorder import STEP_SECONDS

# With a slow handler the rate is steady from the start, and the whole audience would take minutes.
SLOW_CAP = 3
FULL_CAP = 1800


async def items_per_second(lab: Lab, tally: Tally, cap: float) -> float:
    await lab.until(tally.count, "The first item")
    # A scaled-down audience may be finished at the first look, and then there would be nothing left to count.
    began, before = time.monotonic(), tally.count() if tally.items > 100_000 else 0
    # Counting reads the whole file, so a larger one is read less often.
    await lab.within(cap, lambda: tally.count() == tally.items, every=max(tally.items / 2e7, 0.01))
    return (tally.count() - before) / (time.monotonic() - began)


async def send(lab: Lab, audience: Path, items: int, seconds: float = 0, cap: float = FULL_CAP) -> Figures:
    await lab.open_app(audience=audience, step_seconds=seconds)
    worker = await lab.worker((tally := Tally(lab.path("tally"), items)).path)
    await lab.client.campaign(CAMPAIGN).run()
    figures = {"rate": await items_per_second(lab, tally, cap), "rss_mb": lab.peak_mb(worker)}
    lab.kill(worker)
    return figures | {"missed": tally.check().lost}


async def pool_rate(lab: Lab, audience: Path, items: int, seconds: float) -> float:
    tally = Tally(lab.path("tally"), items)
    pool = lab.python("pool", "-m", "bench.helpers", "pool", audience, seconds, record=tally.path)
    rate = await items_per_second(lab, tally, SLOW_CAP)
    lab.kill(pool)
    return rate


@in_lab
async def beside_a_pool(lab: Lab) -> Figures:
    items = lab.sized(1_000_000)
    audience = write_audience(lab.path("audience"), items)
    return await send(lab, audience, items) | {
        "pool_rate": await pool_rate(lab, audience, items, 0),
        "slow_rate": (await send(lab, audience, items, STEP_SECONDS, SLOW_CAP))["rate"],
        "slow_pool_rate": await pool_rate(lab, audience, items, STEP_SECONDS),
    }


@in_lab
async def killed(lab: Lab) -> Figures:
    # Never so few that the campaign could end before the kill.
    items = max(lab.sized(200_000), 30_000)
    await lab.open_app(audience=write_audience(lab.path("audience"), items), step_seconds=0)
    worker = await lab.worker((tally := Tally(lab.path("tally"), items)).path, "--lease", "5s")
    await lab.client.campaign(CAMPAIGN).run()
    await lab.until(lambda: tally.count() >= math.ceil(items * 0.4), "Reaching the kill")
    lab.kill(worker)
    reached = tally.count()
    await lab.worker(tally.path, "--lease", "5s")
    await lab.client.campaign(CAMPAIGN).wait("3m")
    checked = tally.check()
    return {"repeats": checked.repeats, "missed": checked.lost, "killed_at": reached / items * 100}


CASES = (
    Case(
        "campaign",
        "A campaign over 1,000,000 SQLite rows",
        beside_a_pool,
        (
            Column("rate", "Items/s, empty handler"),
            Column("pool_rate", "A plain pool of 100 threads, empty handler"),
            Column("slow_rate", "Items/s, 20 ms handler"),
            Column("slow_pool_rate", "A plain pool of 100 threads, 20 ms handler"),
            RSS,
        ),
        (AtLeast("rate", 20_000), Limit("rss_mb", 250), Limit("missed", 0)),
        runs=1,
        method=f"The handler is async, with the default concurrency. The last three rates are over {SLOW_CAP} s.",
    ),
    Case(
        "campaign-kill",
        "kill -9 in the middle of a campaign over 200,000 rows",
        killed,
        (Column("repeats", "Items repeated"), Column("missed", "Items missed"), Column("killed_at", "Killed at, %")),
        (Limit("missed", 0), Limit("repeats", 2000)),
        runs=1,
        method="The only worker is killed and another started. Both have `--lease 5s`, to shorten the wait.",
        timed=False,
    ),
)
