"""Jobs that the fixtures in this folder stopped halfway. Their code is part of the fixtures, so change none of it."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from random import randrange

from inturn import App, CallbackTimeout, Context, Fail, Interrupted, Retry, StepFailed, current

START = "2030-01-07T00:00:00Z"
REOPENED = "2030-01-07T00:12:00Z"
MENDED_ON = "2030-01-07T03"
# Seconds. The worker dies ten minutes after the start, during any step that takes this long.
LONG = 3600


@dataclass
class Session:
    """Another one is opened on each run, and the released code hashed its fields into a helper's name."""

    host: str
    number: int


def build(attempts):
    """Each attempt at a step is added to `attempts`, as a dict that says in the end whether it finished."""
    app = App("midflight", partitions=1)

    async def attempt(what, seconds=0, *, works=True):
        ctx = current()
        entry = {"key": ctx.key, "what": what, "attempt": ctx.attempt, "idempotency_key": ctx.idempotency_key}
        attempts.append(entry)
        if seconds:
            await asyncio.sleep(seconds)
        if not works:
            raise OSError("busy")
        entry["finished"] = True
        return f"did {what}"

    @app.step(timeout="2h")
    async def do(what: str, seconds: int = 0) -> str:
        return await attempt(what, seconds)

    @app.step
    async def log_in() -> str:
        await attempt("log in")
        return current().idempotency_key

    @app.step(retry=Retry(attempts=3, backoff="1h"))
    async def falter(what: str) -> str:
        return await attempt(what, works=current().attempt > 2)

    @app.step(at_most_once=True, timeout="2h")
    async def charge(what: str, seconds: int = 0) -> str:
        return await attempt(what, seconds)

    @app.step
    async def refuse(what: str, seconds: int = 0, until: str = "9999") -> str:
        result = await attempt(what, seconds)
        if current().now().isoformat() < until:
            raise Fail(f"no {what}")
        return result

    @app.step
    async def send(session: Session, command: str) -> str:
        return await attempt(f"{command} {session.host}")

    async def upgrade(device, seconds):
        return [await do(f"drain {device}"), await do(f"flash {device}", seconds), await do(f"check {device}")]

    # Helpers.

    @app.job
    async def gathered():
        return await asyncio.gather(upgrade("a", LONG), upgrade("b", 2), upgrade("c", LONG + 5))

    @app.job
    async def later_call_first():
        return await asyncio.gather(do("slow", LONG), do("quick", 1))

    @app.job
    async def grouped():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(upgrade(*each)) for each in (("a", 3), ("b", LONG), ("c", 1))]
        return [task.result() for task in tasks]

    @app.job
    async def alike(ctx: Context):
        async def visit(device):
            token = await log_in()
            await do(f"visit {device} with {token}")
            await ctx.sleep("1h")
            await do(f"leave {device} with {token}")
            return token

        return len(set(await asyncio.gather(*map(visit, "abc"))))

    @app.job
    async def bounded():
        return [await asyncio.wait_for(upgrade(*each), 2 * LONG) for each in (("a", 1), ("b", LONG))]

    @app.job
    async def gave_up(ctx: Context):
        with suppress(TimeoutError):
            return await asyncio.wait_for(do("hang", LONG), 5)
        fallback = await do("fall back")
        await ctx.sleep("1h")
        return fallback

    @app.job
    async def nested():
        async def site(name, seconds):
            await do(f"enter {name}")
            devices = await asyncio.gather(upgrade(f"{name}1", 1), upgrade(f"{name}2", seconds))
            return [devices, await do(f"leave {name}")]

        return await asyncio.gather(site("x", LONG), site("y", 2))

    @app.job
    async def pooled():
        todo, results = [("a", 5), ("b", 1), ("c", 2), ("d", LONG), ("e", 7), ("f", LONG + 9), ("g", 1)], {}

        async def drain():
            while todo:
                item, seconds = todo.pop(0)
                results[item] = await do(item, seconds)

        await asyncio.gather(drain(), drain())
        return results

    @app.job
    async def throttled():
        two = asyncio.Semaphore(2)

        async def one(item, seconds):
            async with two:
                return await do(item, seconds)

        return await asyncio.gather(one("a", 4), one("b", 1), one("c", LONG), one("d", LONG + 3), one("e", 1))

    @app.job
    async def raced(ctx: Context, seconds: int):
        work, deadline = asyncio.ensure_future(do("pack", seconds)), asyncio.ensure_future(ctx.sleep("2s"))
        done, pending = await asyncio.wait([work, deadline], return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        decision = await do("ship" if work in done else "call off")
        await ctx.sleep("1h")
        return [decision, await do("close")]

    # Retries.

    @app.job
    async def retried():
        return [await do("before"), await falter("reboot"), await do("after")]

    @app.job
    async def retried_in_helper():
        async def mend(device):
            return [await do(f"drain {device}"), await falter(f"reboot {device}")]

        return await asyncio.gather(mend("a"), upgrade("b", 1), mend("c"))

    @app.job(retry=Retry(attempts=3, backoff="1h"))
    async def retried_whole():
        return await attempt("everything", works=current().attempt > 2)

    @app.job
    async def caught(ctx: Context):
        try:
            await refuse("plan A")
        except StepFailed as failure:
            result = [failure.step, await do("plan B")]
        await ctx.sleep("1h")
        return [*result, await do("report")]

    # Waits.

    @app.job
    async def polling(ctx: Context):
        times = []
        for _ in range(4):
            await do("poll")
            await ctx.sleep("4m")
            times.append(ctx.now().strftime("%H:%M"))
        return times

    @app.job
    async def dated(ctx: Context):
        async def stamp(name):
            began = ctx.now()
            await do(name)
            await ctx.sleep("5h")
            return [began.hour, ctx.now().hour]

        first = ctx.now()
        return [first.strftime("%d %H:%M"), await asyncio.gather(stamp("a"), stamp("b")), ctx.now().hour]

    @app.job
    async def called_back(ctx: Context):
        async def ask(name):
            ticket = await ctx.expect("vendor", serial=f"{ctx.key}-{name}", timeout="1d")
            await do(f"ask {name}")
            return await do(f"use {(await ticket).text}")

        return [await ask("first"), *await asyncio.gather(ask("early"), ask("late"))]

    @app.job
    async def made_up_serial(ctx: Context):
        async def ask(name):
            ticket = await ctx.expect("vendor", timeout="1d")
            await do(f"give {name} {ticket.serial}")
            text = (await ticket).text
            await do(f"thank {name} {ticket.serial}")
            return text

        return [*await asyncio.gather(ask("a"), ask("b")), await ask("c")]

    @app.job
    async def unanswered(ctx: Context):
        try:
            await (await ctx.expect("vendor", serial="never", timeout="1m"))
        except CallbackTimeout:
            return await do("chase", LONG)

    @app.job
    async def charged():
        first = await charge("deposit")
        try:
            await charge("balance", LONG)
        except Interrupted:
            return [first, await do("reconcile")]

    # Cleanup.

    @asynccontextmanager
    async def drained(device, undrain):
        await do(f"drain {device}")
        try:
            yield
        finally:
            await do(f"unlock {device}")
            await undrain(f"undrain {device}")

    def slowly(what):
        return do(what, LONG)

    @app.job
    async def cancelled(ctx: Context, backs_off: bool = False):
        await do("drain")
        try:
            await ctx.sleep("1d")
            await do("flash")
        finally:
            await do("unlock")
            await (falter("undrain") if backs_off else slowly("undrain"))
            await do("sign off")

    @app.job
    async def cancelled_in_helpers(ctx: Context):
        async def maintain(device, undrain):
            try:
                await do(f"drain {device}")
                await ctx.sleep("1d")
                await do(f"flash {device}")
            finally:
                await do(f"unlock {device}")
                await undrain(f"undrain {device}")

        await asyncio.gather(maintain("a", slowly), maintain("b", falter))

    @app.job
    async def failed(backs_off: bool = False):
        async with drained("a", falter if backs_off else slowly):
            await refuse("flash")

    @app.job
    async def failed_in_helper():
        async def maintain(device, seconds):
            async with drained(device, slowly):
                await refuse(f"flash {device}", seconds)

        await asyncio.gather(maintain("a", 1), do("survey"))

    @app.job
    async def succeeded_but_cleaning():
        try:
            return await do("flash")
        finally:
            await falter("undrain")

    # A dead letter, and a name that cannot be found again.

    @app.job
    async def resumable():
        devices = await asyncio.gather(upgrade("a", 2), upgrade("b", 1))
        await do("review", 1)
        return [devices, await refuse("commit", 1, MENDED_ON), await do("announce")]

    @app.job
    async def live_object(ctx: Context):
        async def configure(host):
            session = Session(host, randrange(2**32))
            sent = await send(session, "configure")
            await ctx.sleep("1h")
            return [sent, await send(session, "commit")]

        return await asyncio.gather(configure("a"), configure("b"))

    return app
