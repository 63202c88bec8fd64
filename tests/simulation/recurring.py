"""A schedule and two campaigns for the app under simulation, and their checks."""

import asyncio
from collections import Counter
from datetime import datetime

from inturn import Context, Page, Retry, current

AUDIENCE = 14
CONCURRENCY = 4
# Five firings during the storm, which begins at 08:00 on 15 January.
CRON, LAST_FIRING = "2,4,6,8,10 0 8 15 1 ?", "08:00:10"


def add_to(app):
    @app.step(at_most_once=True, timeout="1s")
    async def note_firing():
        worker = current().resources
        worker.ledger.firings.append((current().id, worker.world.clock()))

    @app.job
    async def chime(ctx: Context):
        ctx.resources.ledger.fired.append(ctx.id)
        await note_firing()

    app.schedule("chime", chime, cron=CRON)

    async def users(cursor, size, firing):
        start = cursor or 0
        end = min(start + size, AUDIENCE)
        return Page(range(start, end), end if end < AUDIENCE else None)

    async def send(user: int):
        ctx = current()
        if ctx.job == "remind" and user % 5 == 0 and ctx.attempt == 1:
            raise OSError("busy")
        ctx.resources.ledger.sends.append((ctx.job, user, ctx.idempotency_key))
        await asyncio.sleep(0.1 * (user % 7))

    options = {"source": users, "page_size": 5, "concurrency": CONCURRENCY, "timeout": "2s"}
    app.campaign(name="remind", retry=Retry(attempts=20, backoff="500ms", max_backoff="1s"), **options)(send)
    app.campaign(name="charge", at_most_once=True, **options)(send)


def violations(ledger):
    for firing, times in Counter(firing for firing, _ in ledger.firings).items():
        if times > 1:
            yield f"firing: {firing} happened {times} times"
    for firing, clock in ledger.firings:
        if clock < datetime.fromisoformat(firing.partition("@")[2]).timestamp() * 1000:
            yield f"firing: {firing} came early"
    if ledger.fired and not any(LAST_FIRING in firing for firing in ledger.fired):
        yield f"firing: the schedule stopped after {max(ledger.fired)}"
    for status in ledger.campaigns:
        sends = [(user, key) for name, user, key in ledger.sends if name == status.name]
        reached = Counter(user for user, _ in sends)
        if len(set(sends)) != len(reached) or len({key for _, key in sends}) != len(reached):
            yield f"campaign: users and idempotency keys do not pair up in {sends}"
        if "vanished" in (status.error or ""):
            continue
        if status.state != "succeeded" or status.sent + status.failed + status.skipped != AUDIENCE:
            yield f"campaign: its counts do not add up: {status!r}"
        if status.sent > len(reached) or (status.name == "remind" and status.sent != AUDIENCE):
            yield f"campaign: it reached {sorted(reached)}: {status!r}"
        if status.name == "charge" and len(sends) > len(reached):
            yield f"campaign: it charged twice: {reached}"
