"""What limits cost."""

import itertools

from bench.case import AtLeast, Case, Column, Limit
from bench.lab import Lab, in_lab
from bench.trial import Figures

APP = "bench.limited_app:app"
JOBS = 20_000
VALUES = 100_000

_pairs = itertools.count()


async def drain(lab: Lab, name: str, jobs: int, *, then_idle: bool = False) -> Figures:
    await lab.open_app()
    await lab.submit({"job": name, "key": str(key), "args": {"key": key}} for key in range(jobs))
    record = lab.record(jobs)
    worker = await lab.worker(record.path, app=APP)
    await lab.until(lambda: record.holds(jobs), "The backlog", 600, every=0.25)
    began = [step.began for step in record.steps()]
    figures = {"rate": (jobs - 1) / (max(began) - min(began))}

    async def is_idle() -> bool:
        figures["kept"] = len((await lab.client.limits(limit=1_000)).limits)
        return not figures["kept"]

    if then_idle:
        await lab.within(10, is_idle, every=0.5)
    lab.kill(worker)
    return figures


@in_lab
async def limited_rate(lab: Lab) -> Figures:
    order = ("limited", "unlimited") if next(_pairs) % 2 else ("unlimited", "limited")
    rates = {name: (await drain(lab, name, lab.sized(JOBS)))["rate"] for name in order}
    return {"ratio": rates["limited"] / rates["unlimited"], **rates}


@in_lab
async def many_values(lab: Lab) -> Figures:
    return await drain(lab, "by_value", lab.sized(VALUES), then_idle=True)


CASES = (
    Case(
        "limited",
        "Empty jobs under a concurrency of 50, against no limit",
        limited_rate,
        (Column("ratio", "Share of the jobs/s", 2), Column("limited", "Jobs/s"), Column("unlimited", "With no limit")),
        (AtLeast("ratio", 1 / 3),),
        method=f"Each run is a pair, in alternating order, over a backlog of {JOBS:,} jobs with a key each.",
    ),
    Case(
        "limit-values",
        f"{VALUES:,} values of one limit, which has a concurrency and a rate",
        many_values,
        (Column("kept", "Values kept once idle"),),
        (Limit("kept", 0),),
        runs=1,
        method="The limiter lists every value for which it keeps anything.",
        timed=False,
    ),
)
