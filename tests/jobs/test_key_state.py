"""What a key's jobs keep for one another."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import SecretStr

from inturn import Context, InvalidRequest, StepFailed
from inturn.testing import TestApp


def test_each_job_counts_once_however_it_is_replayed(old):
    @old.job
    async def job(ctx: Context):
        before = await ctx.state.get("count", 0)
        await ctx.state.set("count", before + 1)
        await old.do(f"number {before}")
        await ctx.sleep("1m")
        return before, await ctx.state.get("count")

    with TestApp(old.app, max_waiting=0) as test:
        test.crash_in("do")
        jobs = [test.submit(job, key=key) for key in "aab"]
        assert [each.result() for each in jobs] == [[0, 1], [1, 2], [0, 1]]
        assert test.status("a").values["count"].value == 2


def test_a_write_is_saved_before_the_next_step_and_with_the_jobs_end(old):
    @old.job
    async def job(ctx: Context):
        await ctx.state.set("phase", "flashing")
        await old.do("flash", 60)
        await ctx.state.delete("phase")
        await ctx.state.set("version", "2")

    with TestApp(old.app) as test:
        handle = test.submit(job, key="k")
        assert list(test.status("k").values) == ["phase"]
        handle.result()
        test.crash()
        assert list(test.status("k").values) == ["version"]


def test_a_value_arrives_as_it_was_set_and_a_secret_is_refused(old):
    value, seen = {"price": Decimal("1.10"), "at": datetime(2030, 1, 1, tzinfo=UTC), "pair": (1, None)}, []

    @old.job
    async def job(ctx: Context):
        seen.append(await ctx.state.get("last"))
        await ctx.state.set("last", value)
        with pytest.raises(InvalidRequest, match="secret"):
            await ctx.state.set("token", SecretStr("x"))

    with TestApp(old.app, check_replay=False) as test:
        for _ in range(2):
            test.submit(job, key="k").result()
        assert test.status("k").values["last"].value["price"] == "1.10"
    assert seen == [None, value]


def test_a_value_expires_and_a_replay_still_reads_what_it_read(old):
    @old.job
    async def job(ctx: Context):
        await ctx.state.set("lock", "mine", expires="1h")
        early = await ctx.state.get("lock")
        await ctx.sleep("2h")
        return early, await ctx.state.get("lock")

    with TestApp(old.app, max_waiting=0) as test:
        handle = test.submit(job, key="k")
        test.crash()
        assert test.status("k").values["lock"].expires is not None
        assert handle.result() == ["mine", None]
        assert test.status("k").values == {}


def test_past_the_cap_a_write_fails_and_changes_nothing(old):
    @old.job
    async def job(ctx: Context):
        await ctx.state.set("a", "x" * 40_000)
        with pytest.raises(StepFailed, match="the limit is 64,000"):
            await ctx.state.set("b", "x" * 40_000)
        await ctx.state.set("a", "y" * 40_000)
        await ctx.sleep("1m")

    with TestApp(old.app, max_waiting=0) as test:
        test.submit(job, key="k").result()
        assert {name: each.value[0] for name, each in test.status("k").values.items()} == {"a": "y"}


def test_a_full_partition_takes_no_more_but_lets_values_shrink(old, monkeypatch):
    monkeypatch.setattr("inturn.machine.starter.KEY_STATE_BYTES", 1_000)

    @old.job
    async def job(ctx: Context, size: int):
        await ctx.state.set("text", "x" * size)

    with TestApp(old.app) as test:
        sizes = [("a", 2_000), ("b", 1), ("a", 1), ("b", 1)]
        outcomes = [test.submit(job, key=key, args={"size": size}).outcome() for key, size in sizes]
    assert [each.state for each in outcomes] == ["succeeded", "failed", "succeeded", "succeeded"]
    assert "more partitions" in outcomes[1].error
