"""Children, a key's state, signals, streams and debounce under simulation."""

import asyncio
from collections import defaultdict

from inturn import Context, current

STATUSES = ["queued", "running", "done"]
VERSIONS = 5


def add_to(app):
    @app.step
    async def mark(kind: str, value: int) -> None:
        ctx = current()
        ctx.resources.ledger.marks.append((kind, ctx.key, value, ctx.idempotency_key))
        await asyncio.sleep(0.1)

    @app.job
    async def count(ctx: Context, seconds: float = 0) -> int:
        number = await ctx.state.get("count", 0)
        await ctx.state.set("count", number + 1)
        await mark("count", number)
        await ctx.sleep(seconds)
        return number

    @app.job
    async def parent(ctx: Context, children: int):
        first = await ctx.submit(count, key="counter-0")
        others = await ctx.submit_many({"job": count, "key": f"counter-{n % 2}"} for n in range(children))
        signals = [await ctx.signal("go", timeout="1h") for _ in range(2)]
        statuses = []
        async for callback in await ctx.expect("stream", serial="1", timeout="1h", many=True):
            statuses.append(callback.text)
            if callback.text == STATUSES[-1]:
                break
        outcomes = await asyncio.gather(*(child.outcome() for child in (first, *others)))
        return [signals, statuses, [(each.key, each.result, each.error) for each in outcomes]]

    @app.job
    async def doomed(ctx: Context):
        await (await ctx.submit(count.with_args(seconds=3600), key="orphan", id="child")).result()

    @app.job
    async def save(version: int) -> int:
        await mark("save", version)
        return version


async def use(client, ledger, random):
    async def pause():
        await asyncio.sleep(random.uniform(0, 2))

    async def with_children():
        children = random.choice((2, 20))
        job = await client.submit("parent", key="parent", args={"children": children}, delay=random.choice((None, 2)))
        for value in (1, 2):
            await pause()
            await job.signal("go", value)
        for status in STATUSES:
            await pause()
            await client.deliver("stream", "1", status)
        ledger.workflows["parent"] = await job.outcome()

    async def with_a_cancel():
        job = await client.submit("doomed", key="doomed")
        await pause()
        await job.cancel()
        await job.outcome()

    async def debounced():
        waits = []
        for version in range(VERSIONS):
            job = await client.submit("save", key="saved", args={"version": version}, debounce=random.choice((0, 0.5)))
            waits.append(asyncio.create_task(job.outcome()))
            await asyncio.sleep(random.choice((0, 0.05, 0.3, 2)))
        ledger.workflows["debounced"] = await asyncio.gather(*waits)

    await asyncio.gather(with_children(), with_a_cancel(), debounced())


def violations(ledger):
    """A child that a cancel has missed sleeps for an hour, and so shows as a leak."""
    keys = defaultdict(set)
    for kind, key, value, idempotency_key in ledger.marks:
        keys[kind, key, value].add(idempotency_key)
    found = [f"workflow: {what} ran as {len(each)} jobs" for what, each in keys.items() if len(each) > 1]
    saved = [value for kind, _, value, _ in ledger.marks if kind == "save"]
    if saved != sorted(saved):
        found.append(f"workflow: the versions were saved as {saved}")
    for version, outcome in enumerate(ledger.workflows.get("debounced", ())):
        if not _was_given_up(outcome.error) and not (outcome.result in saved and outcome.result >= version):
            found.append(f"workflow: the submit of version {version} got {outcome}")
    if (outcome := ledger.workflows.get("parent")) and not _was_given_up(outcome.error):
        found += _judge_parent(outcome, {(key, value) for kind, key, value in keys if kind == "count"})
    return found


def _judge_parent(outcome, counted):
    if outcome.state != "succeeded" or outcome.result[:2] != [[1, 2], STATUSES]:
        yield f"workflow: the parent ended as {outcome}"
    elif not any(_was_given_up(error) for _, _, error in outcome.result[2]):
        for counter in ("counter-0", "counter-1"):
            numbers = [number for key, number, _ in outcome.result[2] if key == counter]
            if numbers != list(range(len(numbers))) or {n for key, n in counted if key == counter} != set(numbers):
                yield f"workflow: the children of {counter} counted {numbers}"


def _was_given_up(error):
    return "vanished 5 times" in (error or "")
