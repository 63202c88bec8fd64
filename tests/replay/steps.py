"""The job that runs a generated program, and the steps that leave the evidence.

A program notes each result and decision as a fact. Each step reports the facts that led to its call, and the job
returns them all. Plain code reports nothing itself, as it may run any number of times.
"""

import asyncio
import random
from contextlib import nullcontext
from contextvars import ContextVar
from zlib import crc32

from inturn import CallbackTimeout, Context, Retry, StepFailed, current
from tests.replay.judge import Began, Returned
from tests.replay.programs import ATTEMPTS, generate

JOB = "generated"
STEPS = ("work", "other", "opaque", "once")
# In units. There are few, so that they often tie.
_DURATIONS = (0, 1, 1, 1, 2, 2, 3)

_facts_of_task = ContextVar("facts_of_task")
_facts_of_job = ContextVar("facts_of_job")


class Slip:
    """What a step needs to know. It is not plain data, so a replay learns nothing from it."""

    def __init__(self, name, fails=0):
        self.name, self.fails, self.facts = name, fails, seen()


def seen():
    return _facts_of_task.get()


def saw(name, value):
    _facts_of_job.get().append((name, value))
    merge({name: value})
    return value


def merge(*facts):
    for each in facts:
        _facts_of_task.set(seen() | each)


def saw_each(names, values):
    """A step's value has a name. A helper's is its facts, and a sleep has none."""
    for name, value in zip(names, values, strict=True):
        if name:
            saw(name, value)
        elif value:
            merge(value)


def is_odd(text):
    return crc32(text.encode()) % 2


def shuffled(ctx, items):
    """Another order in each run of the job."""
    return random.Random(f"{ctx.id} {ctx.fence}").sample(items, len(items))


def add_to(app, record, unit=1, around=nullcontext):
    """`record(job_id, event)` keeps the evidence, `unit` is in seconds, and `around(name)` encloses each attempt."""
    # With the two equal, a back-off has no random part.
    retry = Retry(attempts=ATTEMPTS, backoff=unit, max_backoff=unit)

    async def attempt(step, slip):
        ctx = current()
        number, now = ctx.attempt, ctx.now().timestamp()
        began = Began(slip.name, step, number, ctx.fence, ctx.idempotency_key, now, slip.facts)
        with around(slip.name):
            record(ctx.id, began)
            if units := _DURATIONS[crc32(f"{ctx.id} {began.token}".encode()) % len(_DURATIONS)]:
                await asyncio.sleep(units * unit)
            if number <= slip.fails:
                raise OSError(f"{slip.name} fails on purpose")
            record(ctx.id, Returned(began.token))
        return began.token

    @app.step(retry=retry, name="generated_work")
    async def work(name: str, slip, given: str | None = None) -> str:
        return await attempt("work", slip)

    @app.step(retry=retry, name="generated_other")
    async def other(name: str, slip, given: str | None = None) -> str:
        return await attempt("other", slip)

    @app.step(retry=retry, name="generated_opaque")
    async def opaque(slip) -> str:
        return await attempt("opaque", slip)

    @app.step(at_most_once=True, timeout=max(2, 5 * unit), name="generated_once")
    async def once(name: str, slip, given: str | None = None) -> str:
        return await attempt("once", slip)

    given = (Slip, seen, saw, saw_each, merge, is_odd, shuffled, CallbackTimeout, StepFailed, asyncio)
    names = {each.__name__: each for each in given} | dict(zip(STEPS, (work, other, opaque, once), strict=True))

    @app.job(name=JOB)
    async def generated(ctx: Context, seed: int):
        namespace = names | {"T": unit, "__name__": __name__}
        exec(generate(seed).code, namespace)
        _facts_of_task.set({})
        _facts_of_job.set(facts := [])
        await namespace["main"](ctx)
        return list(facts)


async def answer(client, job_id, name):
    """Deliver one of a program's callbacks."""
    await client.deliver("generated", f"{job_id}-{name}", name)
