"""A deploy never repeats a step, hands a value to the wrong call, or fails a job that a rollback could free."""

import asyncio

import pytest
from structlog.testing import capture_logs

import inturn
from inturn import Context, Diverged, Fail, Retry
from inturn.runner import values
from inturn.testing import TestApp


def paying_then_sleeping(version):
    @version.job
    async def job(ctx: Context):
        await version.do("pay")
        await ctx.sleep("1h")

    return version.app


@pytest.mark.parametrize("max_waiting", [0, 10])
@pytest.mark.parametrize("in_a_helper", [False, True])
@pytest.mark.parametrize("way_out", ["rollback", "accept"])
def test_a_step_that_moves_behind_a_wait_does_not_run_again(old, new, max_waiting, in_a_helper, way_out):
    async def pay():
        await new.do("pay")

    @new.job
    async def job(ctx: Context):
        await ctx.sleep("1h")
        await (asyncio.create_task(pay()) if in_a_helper else pay())

    with TestApp(paying_then_sleeping(old), max_waiting=max_waiting) as test:
        handle = test.submit("job", key="k")
        test.deploy(new.app)
        with pytest.raises(Diverged, match="do#1"):
            test.advance("2h")
        test.deploy(old.app) if way_out == "rollback" else test.retry("k", handle.id, accept=True)
        handle.result()
    assert old.trail == ["pay"]


def test_a_patch_removes_one_of_two_identical_calls(old, new):
    @new.job
    async def job(ctx: Context):
        if not ctx.patched("pay-once"):
            await new.do("pay")
        await ctx.sleep("1h")
        await new.do("pay")

    with TestApp(paying_then_sleeping(old)) as test:
        handle = test.submit("job", key="k")
        test.deploy(new.app)
        handle.result()
    assert old.trail == ["pay", "pay"]


def test_an_unfinished_step_that_moves_later_keeps_its_idempotency_key(old, new):
    def ship_in(version):
        @version.app.step(retry=Retry(attempts=3, backoff="10m", max_backoff="10m"))
        async def ship():
            version.trail.append(inturn.current().idempotency_key)
            if version is old:
                raise OSError("down")

        return ship

    ship, ship_again = ship_in(old), ship_in(new)

    @old.job
    async def before(ctx: Context):
        await asyncio.gather(ship(), ctx.sleep("1h"))

    @new.job
    async def after(ctx: Context):
        await ctx.sleep("1h")
        await ship_again()

    with TestApp(old.app, max_waiting=0) as test:
        handle = test.submit("job", key="k")
        test.deploy(new.app)
        handle.result()
    assert len(old.trail) == 2 and len(set(old.trail)) == 1


def holding(version, name):
    hold = version.step("hold")

    @version.job
    async def job(ctx: Context):
        booking = getattr(ctx, name)()
        await hold(str(booking))
        await ctx.sleep("1h")
        return str(booking)

    return version.app


def new_id(ctx):
    return ctx.uuid()


@pytest.mark.parametrize("max_waiting", [0, 10])
@pytest.mark.parametrize("name", ["uuid", "random", "now"])
def test_a_value_that_a_deploy_adds_is_a_new_one(old, new, name, max_waiting):
    audit, hold = new.step("audit"), new.step("hold")

    @new.job
    async def job(ctx: Context):
        await audit(str(getattr(ctx, name)()))
        booking = getattr(ctx, name)()
        await hold(str(booking))
        await ctx.sleep("1h")
        return str(booking)

    with TestApp(holding(old, name), max_waiting=max_waiting) as test:
        handle = test.submit("job", key="k")
        test.advance(5)
        test.deploy(new.app)
        booking = handle.result()
    assert old.trail[0] == f"hold {booking}"
    assert len(old.trail) == 2 and old.trail[1] != f"audit {booking}"


def test_values_from_one_function_are_told_apart_by_its_callers(old, new):
    @old.job
    async def before(ctx: Context):
        booking = new_id(ctx)
        await old.do(str(booking))
        await ctx.sleep("1h")

    @new.job
    async def after(ctx: Context):
        trace = new_id(ctx)
        booking = new_id(ctx)
        await new.do(str(booking))
        await ctx.sleep("1h")
        return [str(trace), str(booking)]

    with TestApp(old.app) as test:
        handle = test.submit("job", key="k")
        test.deploy(new.app)
        trace, booking = handle.result()
    assert old.trail == [booking] and trace != booking


def test_a_value_that_cannot_be_told_from_a_recorded_one_stops_the_job(old, new):
    hold = new.step("hold")

    @new.job
    async def job(ctx: Context):
        booking = getattr(ctx, "uuid")()  # noqa: B009
        booking = getattr(ctx, "uuid")()  # noqa: B009
        await hold(str(booking))

    with TestApp(holding(old, "uuid")) as test:
        test.submit("job", key="k")
        with pytest.raises(Diverged, match="more often than before"):
            test.deploy(new.app)
            test.advance("2h")
    assert len(old.trail) == 1


def test_times_past_the_limit_stop_a_replay(old, monkeypatch):
    monkeypatch.setattr(values, "MAX_STEPS", 3)

    @old.job
    async def job(ctx: Context):
        times = [ctx.now() for _ in range(4)]
        await ctx.sleep("1h")
        return times[-1]

    with TestApp(old.app, max_waiting=0) as test:
        handle = test.submit("job", key="k")
        with pytest.raises(Diverged, match="more than 3 times"):
            test.advance("2h")
        assert test.retry("k", handle.id, accept=True).outcome().state == "succeeded"


@pytest.mark.parametrize("way_out", ["rollback", "accept"])
def test_a_renamed_exception_stops_the_job(old, new, way_out, monkeypatch):
    def declining(version, name):
        kind = type(name, (Fail,), {"__module__": __name__})
        monkeypatch.setitem(globals(), name, kind)

        @version.app.step
        async def pay():
            raise kind("no funds")

        @version.job
        async def job(ctx: Context):
            try:
                await pay()
            except kind:
                await ctx.sleep("1h")

        version.app.source = name
        return kind

    declined = declining(old, "Bounced")
    with TestApp(old.app) as test:
        handle = test.submit("job", key="k")
        monkeypatch.delitem(globals(), "Bounced")
        declining(new, "PaymentBounced")
        with pytest.raises(Diverged, match=r"pay#1.*:Bounced"):
            test.deploy(new.app)
            test.advance("2h")
        if way_out == "rollback":
            monkeypatch.setitem(globals(), "Bounced", declined)
            test.deploy(old.app)
            handle.result()
        else:
            assert test.retry("k", handle.id, accept=True).outcome().error == 'Step "pay" failed: no funds'


def test_a_result_that_no_longer_fits_stops_the_job(old, new):
    @new.app.step(name="count")
    async def count() -> int: ...

    @new.job
    async def after(ctx: Context):
        await count()

    counted = old.step("count")

    @old.job
    async def before(ctx: Context):
        await counted("many")
        await ctx.sleep("1h")

    with TestApp(old.app) as test:
        freed, accepted = test.submit("job", key="freed"), test.submit("job", key="accepted")
        test.deploy(new.app)
        for _ in range(2):
            with pytest.raises(Diverged, match="does not fit its return annotation"):
                test.advance("2h")
        assert test.retry("accepted", accepted.id, accept=True).outcome().state == "failed"
        test.deploy(old.app)
        freed.result()


@pytest.mark.parametrize("in_a_helper", [False, True])
def test_new_code_that_raises_in_the_midst_of_a_replay_stops_the_job(old, new, in_a_helper):
    def define(version, prices):
        async def order():
            await version.do("reserve")
            await version.do(prices["book"])
            await inturn.current().sleep("1h")

        @version.job
        async def job():
            await (asyncio.create_task(order()) if in_a_helper else order())

        version.app.source = str(prices)
        return version.app

    with TestApp(define(old, {"book": "charge"})) as test:
        handle = test.submit("job", key="k")
        with pytest.raises(Diverged, match="raised KeyError"):
            test.deploy(define(new, {}))
            test.advance("2h")
        test.deploy(old.app)
        handle.result()
    assert old.trail == ["reserve", "charge"]


def test_an_attribute_of_an_exception_that_cannot_be_stored_is_reported(old):
    class Refused(Fail):
        pass

    @old.app.step
    async def call():
        error = Refused("no")
        error.response = object()
        raise error

    @old.job
    async def job():
        try:
            await call()
        except Refused as error:
            return error.response

    with TestApp(old.app) as test, capture_logs() as logs:
        assert "only the attributes that could be stored" in test.submit("job", key="k").outcome().error
    assert [each["attribute"] for each in logs if each["event"] == "exception_attribute_dropped"] == ["response"]
