"""The tests' app, with jobs that make the mistakes that real ones do."""

import asyncio
import ctypes
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, suppress

import psutil

from inturn import Context, Firing, Page, Retry, StepFailed, current
from tests.failures.app import FOLDER, app, is_held, once, perform, perform_blocking, plain, record, recorded, thread

ONCE = Retry(attempts=1)
TWICE = Retry(attempts=2, backoff="10ms")


@asynccontextmanager
async def lifespan():
    while (FOLDER / "slow").exists():
        (FOLDER / "starting").touch()
        await asyncio.sleep(0.02)
    if (FOLDER / "broken").exists():
        # As a database driver may have, and Python does not exit before it has ended.
        threading.Thread(target=time.sleep, args=(3600,)).start()
        raise ConnectionError("the database is away")
    (FOLDER / f"entered-{os.getpid()}").touch()
    yield os.getpid()
    (FOLDER / f"left-{os.getpid()}").touch()


app.lifespan = lifespan

if most := int(os.environ.get("RIG_MOST_THREADS", 0)):
    start_thread = threading.Thread.start

    def start_or_refuse(self):
        """As under `ulimit -u`, which does not bind root."""
        if threading.active_count() > most:
            raise RuntimeError("can't start new thread")
        start_thread(self)

    threading.Thread.start = start_or_refuse


@app.job
async def where(ctx: Context) -> int:
    assert ctx.resources == os.getpid()
    return os.getpid()


@app.job(isolated=True)
async def apart(name: str, at_most_once: bool = False) -> int:
    await (once if at_most_once else plain)(name)
    return os.getpid()


@app.job(retry=ONCE)
def in_thread(name: str) -> None:
    perform_blocking(name)


@app.step
def keep_the_gil(seconds: int) -> None:
    with recorded("gil"):
        ctypes.PyDLL(None).sleep(seconds)


@app.step
async def block_the_loop(seconds: int) -> None:
    with recorded("block"):
        time.sleep(seconds)


@app.step(timeout="1s", retry=ONCE)
async def block_for_ever(seconds: int) -> None:
    time.sleep(3600)


@app.job
async def hog(how: str, seconds: int = 0) -> None:
    await {"gil": keep_the_gil, "loop": block_the_loop, "for ever": block_for_ever}[how](seconds)


@app.job
async def killer() -> None:
    record("begin", "killer")
    await asyncio.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)


leaked = []


@app.job(retry=ONCE)
async def leaker() -> None:
    """The limit stands for `ulimit -v` around the worker."""
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**26, resource.RLIM_INFINITY))
    while True:
        leaked.append(bytes(2**20))
        await asyncio.sleep(0)


@app.job(retry=ONCE)
async def greedy() -> None:
    bytearray(2**60)


@app.step(retry=ONCE)
def end_a_pool() -> int:
    with multiprocessing.get_context("fork").Pool(1) as pool, suppress(multiprocessing.TimeoutError):
        child = pool.apply(os.getpid)
        pool.apply_async(time.sleep, (3600,)).get(timeout=0.1)
    return child


@app.step(retry=ONCE)
async def exit_in_a_task() -> int:
    async def leave():
        sys.exit(0)

    return await asyncio.create_task(leave())


@app.job
async def careless(how: str) -> int:
    return await {"pool": end_a_pool, "exit": exit_in_a_task}[how]()


@app.step
def keep_a_child() -> None:
    with subprocess.Popen(["sleep", "3600"]) as child:
        record("child", str(child.pid))
        perform_blocking("hold")
        child.kill()


@app.job
async def parent() -> None:
    await keep_a_child()


@app.step(timeout="200ms", retry=ONCE)
def hang() -> None:
    perform_blocking("hold-never")


@app.job
async def hanging_step() -> str:
    try:
        await hang()
    except (StepFailed, TimeoutError) as error:
        await thread("told")
        return str(error)
    return "it returned"


@app.job(timeout="200ms", retry=ONCE)
def hanging_job() -> None:
    perform_blocking("hold-never")


def one_item(cursor: int | None, size: int, firing: Firing) -> Page[int]:
    return Page([1], next=None)


@app.campaign(source=one_item, timeout="200ms", retry=ONCE)
def hanging_item(item: int) -> None:
    perform_blocking("hold-never")


@app.step(retry=TWICE)
def upload() -> int:
    ctx = current()
    first = ctx.checkpoint or 0
    record("begin", f"from {first}")
    for chunk in range(first, 10):
        ctx.progress(f"{chunk * 10}%", checkpoint=chunk)
        while chunk == 5 and is_held("hold"):
            if ctx.cancelled:
                return -1
            time.sleep(0.02)
    return first


@app.job
async def uploader() -> int:
    return await upload()


@app.job
async def counter(ctx: Context, rounds: int) -> int:
    """It records a second beginning only if it is replayed."""
    record("begin", "counter")
    for _ in range(rounds):
        await ctx.sleep("5ms")
    return rounds


@app.job
async def counters(ctx: Context, children: int) -> list[int]:
    started = await ctx.submit_many({"job": counter.with_args(n), "key": f"{ctx.key}-{n}"} for n in range(children))
    return await asyncio.gather(*(child.result() for child in started))


@app.step(timeout="2s", retry=ONCE)
async def brief() -> None:
    await perform("hold")


@app.step(timeout="2s", retry=ONCE)
def brief_in_thread() -> None:
    perform_blocking("hold")


# Two hurried jobs and the one that blocks them meet here, so that no timeout runs while one is still on its way.
all_are_here = asyncio.Barrier(3)


@app.job
async def hurried(in_thread: bool) -> None:
    await all_are_here.wait()
    await (brief_in_thread if in_thread else brief)()


@app.job
async def opens_and_blocks(seconds: int) -> None:
    await all_are_here.wait()
    while (FOLDER / "records").read_text().count('"begin"') < 2:
        await asyncio.sleep(0.02)
    (FOLDER / "hold").touch()
    time.sleep(seconds)


async def block(seconds: int) -> None:
    time.sleep(seconds)


block_at_length = app.step(name="block_at_length", retry=ONCE)(block)
block_briefly = app.step(name="block_briefly", timeout="100ms")(block)


@app.job
async def shares_code() -> None:
    await block_at_length(2)


async def in_own_thread(name: str) -> None:
    await asyncio.to_thread(perform_blocking, name)


hand_off = app.step(name="hand_off")(in_own_thread)
hand_off_briefly = app.step(name="hand_off_briefly", timeout="200ms", retry=ONCE)(in_own_thread)


@app.job(retry=ONCE)
async def hands_off(how: str) -> None:
    if how == "gives up":
        with suppress(TimeoutError):
            await asyncio.wait_for(in_own_thread("hold"), 0.1)
    else:
        await {"step": hand_off, "brief step": hand_off_briefly, "job": in_own_thread}[how]("hold")


@app.job(isolated=True, timeout="500ms", retry=ONCE)
async def leaves_a_child() -> None:
    child = subprocess.Popen(["sleep", "3600"])
    record("child", str(child.pid))
    await asyncio.Event().wait()


@app.step
async def crash(name: str, times: int) -> None:
    with (FOLDER / name).open("ab", buffering=0) as tries:
        tries.write(b".")
        if tries.tell() <= times:
            os.kill(os.getpid(), signal.SIGKILL)


@app.job(isolated=True)
async def unlucky() -> None:
    await crash("first", 2)
    await crash("second", 1)


if "RIG_TRACES" in os.environ:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    spans = ConsoleSpanExporter(out=(FOLDER / "spans").open("a"), formatter=lambda span: f"{span.name}\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=3_600_000))


@app.job
async def starved() -> None:
    """Beside many threads that compute, the start of another takes this long."""
    start = threading.Thread.start
    threading.Thread.start = lambda self: (time.sleep(2), start(self))
    await thread("a")
