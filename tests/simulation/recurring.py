"""Schedules and campaigns for the app under simulation, and their checks."""

import asyncio
from collections import Counter
from datetime import datetime

from inturn import Context, Firing, Page, Retry, current
from inturn.wire.times import to_instant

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

    async def send_many(users: list[int], firing: Firing):
        ctx = current()
        busy = {place: "busy" for place, user in enumerate(users) if user % 5 == 0 and ctx.attempt == 1}
        for place, (user, key) in enumerate(zip(users, ctx.idempotency_keys, strict=True)):
            if place not in busy or ctx.job != "bulk":
                ctx.resources.ledger.sends.append((ctx.job, firing.instance, user, key))
        await asyncio.sleep(0.2 * len(users))
        return busy if ctx.job == "bulk" else None

    async def send(user: int, firing: Firing):
        ctx = current()
        if ctx.job == "remind" and user % 5 == 0 and ctx.attempt == 1:
            raise OSError("busy")
        ctx.resources.ledger.sends.append((ctx.job, firing.instance, user, ctx.idempotency_key))
        await asyncio.sleep(0.1 * (user % 7))

    options = {"source": users, "page_size": 5, "concurrency": CONCURRENCY, "timeout": "2s"}
    retry = Retry(attempts=20, backoff="500ms", max_backoff="1s")
    app.campaign(name="remind", retry=retry, **options)(send)
    app.campaign(name="bulk", retry=retry, batch=3, **options)(send_many)
    app.campaign(name="bulk-charge", at_most_once=True, batch=3, **options)(send_many)
    app.campaign(name="charge", at_most_once=True, **options)(send)


async def keep_a_schedule(client, ledger, random):
    """Make one during the storm and pause it for a while. It must fire after each, and never in the pause."""

    async def has_fired_since(instant):
        while not any(each.startswith("made@") and to_instant(each[5:]) > instant for each in ledger.fired):
            await asyncio.sleep(0.5)

    await asyncio.sleep(random.uniform(0, 2))
    await client.put_schedule("made", cron="* * * * * *", job="chime")
    await has_fired_since(0)
    await client.pause_schedule("made")
    paused = client.clock()
    await asyncio.sleep(random.uniform(0, 4))
    ledger.pauses.append((paused, resumed := client.clock()))
    await client.resume_schedule("made")
    await has_fired_since(resumed)
    await client.delete_schedule("made")
    ledger.pauses.append((client.clock(), 2**47))


def violations(ledger):
    for firing, times in Counter(firing for firing, _ in ledger.firings).items():
        if times > 1:
            yield f"firing: {firing} happened {times} times"
    for firing, clock in ledger.firings:
        if clock < datetime.fromisoformat(firing.partition("@")[2]).timestamp() * 1000:
            yield f"firing: {firing} came early"
    in_code = [firing for firing in ledger.fired if firing.startswith("chime@")]
    if in_code and not any(LAST_FIRING in firing for firing in in_code):
        yield f"firing: the schedule stopped after {max(in_code)}"
    for firing in set(ledger.fired) - set(in_code):
        if any(start < to_instant(firing[5:]) < end for start, end in ledger.pauses):
            yield f"firing: {firing} came while its schedule was paused or deleted"
    for status in ledger.campaigns:
        sends = [(user, key) for *whose, user, key in ledger.sends if whose == [status.name, status.instance]]
        reached = Counter(user for user, _ in sends)
        if len(set(sends)) != len(reached) or len({key for _, key in sends}) != len(reached):
            yield f"campaign: users and idempotency keys do not pair up in {sends}"
        if "vanished" in (status.error or ""):
            continue
        if status.state != "succeeded" or status.sent + status.failed + status.skipped != AUDIENCE:
            yield f"campaign: its counts do not add up: {status!r}"
        if status.sent > len(reached) or ("charge" not in status.name and status.sent != AUDIENCE):
            yield f"campaign: it reached {sorted(reached)}: {status!r}"
        if "charge" in status.name and len(sends) > len(reached):
            yield f"campaign: it charged twice: {reached}"
