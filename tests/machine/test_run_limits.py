"""The caps on what a run may put into its partition."""

import pytest

from inturn import App, Fail, Retry
from inturn.testing import TestApp
from inturn.wire import limits


@pytest.fixture
def test():
    app = App("limits", partitions=1)

    @app.step
    async def produce(size: int) -> str:
        return "x" * (size - 2)

    @app.step(retry=Retry(attempts=1))
    async def complain():
        raise ValueError("\N{SNOWMAN}" * 100_000)

    @app.job
    async def steps(count: int, size: int, then_fail: bool = False):
        for _ in range(count):
            await produce(size)
        if then_fail:
            await complain()

    @app.job
    async def result(size: int):
        return "x" * (size - 2)

    with TestApp(app) as test:
        yield test


def test_a_result_is_kept_at_its_limit_and_fails_the_job_past_it(test):
    jobs = [test.submit("result", key="k", args={"size": limits.MAX_RESULT + extra}) for extra in (0, 1)]
    assert [job.state for job in jobs] == ["succeeded", "failed"]


def test_a_job_has_only_so_many_steps(test, monkeypatch):
    monkeypatch.setattr("inturn.runner.sequencer.MAX_STEPS", 5)
    test.submit("steps", key="k", args={"count": 5, "size": 2}).result()
    with pytest.raises(Fail, match="may have 5 steps"):
        test.submit("steps", key="k", args={"count": 6, "size": 2}).result()


def test_the_results_of_a_jobs_steps_take_bounded_room(test, monkeypatch):
    monkeypatch.setattr("inturn.runner.calls.MAX_STEP_BYTES", 3_500)
    jobs = [test.submit("steps", key="k", args={"count": count, "size": 1_000}) for count in (3, 4)]
    assert [job.state for job in jobs] == ["succeeded", "failed"]


def test_a_dead_letters_headers_stay_within_their_caps(test):
    for size in (100, limits.MAX_RESUME_BYTES):
        test.submit("steps", key="k", args={"count": 1, "size": size, "then_fail": True})
    small, large = test.dead_letters
    assert (small.resumable, large.resumable) == (True, False)
    assert len(large.reason) == limits.MAX_ERROR_CHARS
    assert len(large.traceback.replace("\n  [...]\n", "")) == limits.MAX_TRACEBACK_CHARS
