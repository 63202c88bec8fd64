"""`ctx.progress`, `ctx.checkpoint` and `ctx.cancelled`, and the threads that plain functions run in."""

import asyncio
import threading
from datetime import date

import pytest

from inturn import App, Context, Fail, Retry, StepFailed, current
from inturn.processes.memory import GroupLimit
from inturn.runner import threads
from inturn.testing import TestApp
from tests.support.signals import PATIENCE, eventually

THRICE = Retry(attempts=3, backoff="1m")


def upload_a_part(seen):
    ctx = current()
    seen.append(ctx.checkpoint)
    ctx.progress("uploading", checkpoint={"part": len(seen), "on": date(2030, 1, 1)})
    if len(seen) < 3:
        raise ConnectionError


@pytest.mark.parametrize("max_waiting", [0, 10])
@pytest.mark.parametrize("kind", ["async step", "def step", "async job", "def job"])
def test_each_attempt_finds_the_checkpoint_of_the_one_before(kind, max_waiting):
    app, seen = App("uploads", partitions=1), []

    async def asynchronous() -> None:
        upload_a_part(seen)

    def plain() -> None:
        upload_a_part(seen)

    function = asynchronous if kind.startswith("async") else plain
    if kind.endswith("job"):
        app.job(name="upload", retry=THRICE)(function)
    else:
        step = app.step(retry=THRICE)(function)

        @app.job
        async def upload() -> None:
            await step()
            await step()

    with TestApp(app, max_waiting=max_waiting) as test:
        job = test.submit("upload", key="k")
        job.result()
        assert all("checkpoint" not in step.step for step in job.status().steps)

    saved = [{"part": part, "on": date(2030, 1, 1)} for part in (1, 2)]
    assert seen == [None, *saved, *[None] * kind.endswith("step")]


def test_status_shows_a_steps_progress_until_the_step_ends():
    app = App("uploads", partitions=1)

    @app.step(timeout="1d")
    async def upload(text: str | None) -> None:
        current().progress(text)
        await asyncio.sleep(3600)

    @app.job
    async def both() -> None:
        await upload("x" * 500)
        await upload(None)

    with TestApp(app) as test:
        job = test.submit(both, key="k")
        test.advance("30m")
        assert job.status().progress == "x" * 200
        test.advance("1h")
        assert (job.status().step, job.status().progress) == ("upload", None)


@pytest.mark.parametrize(
    ("checkpoint", "in_step", "message"),
    [("x" * 20_000, True, "the limit is 16,000"), (object(), True, "cannot be serialised"), (1, False, "in a step")],
    ids=["large", "no JSON", "between steps"],
)
def test_a_checkpoint_that_cannot_be_kept_fails_the_job_and_says_why(checkpoint, in_step, message):
    app = App("uploads", partitions=1)

    @app.step
    async def upload() -> None:
        current().progress(checkpoint=checkpoint if in_step else None)

    @app.job
    async def job(ctx: Context) -> None:
        await upload()
        ctx.progress(checkpoint=checkpoint)

    with TestApp(app) as test, pytest.raises((Fail, StepFailed), match=message):
        test.submit(job, key="k").result()


@pytest.mark.parametrize("kind", ["step", "job"])
@pytest.mark.parametrize("cause", ["cancel", "timeout"])
async def test_a_thread_sees_that_it_should_stop_and_its_early_return_is_no_success(app, workers, client, kind, cause):
    began, after = threading.Event(), []
    options = {"timeout": "100ms" if cause == "timeout" else "1h", "retry": Retry(attempts=1)}

    def poll() -> str:
        began.set()
        while not current().cancelled:
            threading.Event().wait(0.01)
        return "early"

    if kind == "job":
        app.job(name="job", **options)(poll)
    else:
        step = app.step(**options)(poll)

        @app.job
        async def job() -> None:
            after.append(await step())

    await workers.start(app)
    handle = await client.submit("job", key="k")
    await eventually(began.is_set)
    if cause == "cancel":
        await handle.cancel()
    outcome = await handle.outcome(PATIENCE)

    assert (outcome.state, outcome.result, after) == ("cancelled" if cause == "cancel" else "failed", None, [])
    assert cause == "cancel" or "timed out" in outcome.error


async def test_idle_threads_end(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.2)
    pool, together = threads.Threads(), threading.Barrier(5)

    def meet():
        together.wait(PATIENCE)
        return threading.current_thread()

    def in_pool(function):
        result = asyncio.get_running_loop().create_future()
        pool.run(function, result.set_result)
        return result

    used = await asyncio.gather(*(in_pool(meet) for _ in range(5)))
    await eventually(lambda: not any(thread.is_alive() for thread in used))

    assert (len(set(used)), pool.count) == (5, 0)
    assert await in_pool(lambda: 2) == 2


@pytest.mark.parametrize(
    ("kills_all", "limit", "used", "is_near"),
    [(1, 1000, 960, True), (1, 1000, 900, False), (0, 1000, 999, False), (1, "max", 999, False)],
)
def test_the_engine_steps_in_only_near_a_limit_that_would_kill_the_whole_container(
    tmp_path, kills_all, limit, used, is_near
):
    files = {"oom.group": kills_all, "max": limit, "stat": f"anon {used}\nfile 5000"}
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/pod\n")
    (group := tmp_path / "sys/fs/cgroup/pod").mkdir(parents=True)
    for name, value in files.items():
        (group / f"memory.{name}").write_text(f"{value}\n")

    assert GroupLimit(tmp_path).is_near is is_near
