"""The latest submit always runs, and a resend is still one job."""

import asyncio

import orjson
import pytest

from inturn import App, Context, Fail, InvalidRequest
from inturn.testing import TestApp
from inturn.wire.envelope import Message


@pytest.fixture
def saved():
    return []


@pytest.fixture
def keys():
    return []


@pytest.fixture
def test(saved, keys):
    app = App("search", partitions=2)

    @app.job
    async def save(ctx: Context, text: str) -> str:
        keys.append(ctx.idempotency_key)
        await asyncio.sleep(10)
        saved.append(text)
        return text

    @app.job
    async def other() -> None:
        saved.append("other")

    with TestApp(app) as test:
        yield test


WAYS = {"debounce": {"debounce": "1m"}, "replace": {"id": "s", "replace": True, "delay": "1m"}}


def publish(test, **fields):
    message = Message(test.app.names.jobs, "k", orjson.dumps({"job": "save", **fields}))
    test.wait(test.client.transport.send([message], ["id"]))


@pytest.mark.parametrize("way", WAYS)
def test_the_latest_runs_whether_it_comes_before_while_or_after_an_earlier_one(test, saved, keys, way):
    for text, pause in [("a", 59), ("b", 65), ("c", 1), ("d", 3600), ("d", 3600)]:
        test.submit("save", key="k", args={"text": text}, **WAYS[way])
        test.advance(pause)
    assert saved == ["b", "d", "d"]
    assert len(set(keys)) == 3


def test_with_no_delay_it_only_collapses_and_keeps_the_keys_order(test, saved):
    jobs = [test.submit("save", key="k", args={"text": text}, debounce=0) for text in "ab"]
    test.submit("other", key="k")
    jobs.append(test.submit("save", key="k", args={"text": "c"}, debounce=0))
    test.crash()
    assert jobs[2].result() == "c"
    assert saved == ["a", "other", "c"]


def test_each_caller_gets_its_own_outcome_or_a_later_one(test):
    async def callers():
        async def one(text):
            await asyncio.sleep(ord(text) - ord("a"))
            return await (await test.client.submit("save", key="k", args={"text": text}, debounce=0)).result()

        return await asyncio.gather(*map(one, "abcz"))

    assert test.wait(callers()) == ["a", "c", "c", "z"]


def test_a_cancel_reaches_the_running_job_and_its_replacement(test, saved):
    for text in "ab":
        job = test.submit("save", key="k", args={"text": text}, debounce=0)
    job.cancel()
    test.advance("1h")
    assert (job.state, saved) == ("cancelled", [])
    assert test.submit("save", key="k", args={"text": "c"}, debounce=0).result() == "c"


@pytest.mark.parametrize("fields", [{"debounce": 0}, {"id": "s", "replace": True}])
@pytest.mark.parametrize("pause", [0, 5, 3600])
def test_a_token_that_was_seen_is_a_resend(test, saved, fields, pause):
    for text in "abab":
        publish(test, args={"text": text}, token=text, **fields)
        test.advance(pause)
        if pause > 60:
            test.crash()
    test.advance("1h")
    assert saved == ["a", "b"]


def test_an_event_that_is_delivered_twice_counts_once(test, saved):
    for text in "aba":
        test.submit("save", key="k", id=f"event-{text}", args={"text": text}, debounce="1m")
    test.advance("1h")
    assert saved == ["b"]


@pytest.mark.parametrize(("fields", "ran"), [({"id": "s", "replace": True}, "aba"), ({"debounce": 0}, "aaba")])
def test_with_no_token_only_a_copy_of_the_latest_replace_is_a_resend(test, saved, fields, ran):
    for text in "aaba":
        publish(test, args={"text": text}, **fields)
        test.advance("1m")
    assert saved == list(ran)


@pytest.mark.parametrize(("second", "ran"), [("bad 2", ["bad 1", "bad 2"]), ("good", ["good"])])
def test_a_retry_never_takes_the_place_of_a_newer_job(saved, second, ran):
    app, is_down = App("search", partitions=1), [True]

    @app.job
    async def save(text: str) -> None:
        if text.startswith("bad") and is_down[0]:
            raise Fail("not now")
        saved.append(text)

    with TestApp(app) as test:
        jobs = [test.submit(save, key="k", args={"text": text}, debounce=0) for text in ("bad 1", second)]
        is_down[0] = False
        while test.dead_letters:
            test.retry("k", jobs[0].id)
    assert saved == ran


@pytest.mark.parametrize("options", [{"delay": "1s"}, {"replace": True}, {"debounce": "-1s"}])
def test_options_that_contradict_it_are_refused(test, options):
    with pytest.raises(InvalidRequest, match="debounce"):
        test.submit("save", key="k", args={"text": "a"}, **{"debounce": "1m"} | options)


def test_a_child_that_is_submitted_after_a_cancel_of_its_id_runs():
    app = App("search", partitions=1)

    @app.job
    async def save(text: str) -> str:
        return text

    @app.job
    async def edit(ctx: Context) -> str:
        first = await ctx.submit(save.with_args("old"), key="page", debounce="1m")
        _, second = await asyncio.gather(first.cancel(), ctx.submit(save.with_args("new"), key="page", debounce="1m"))
        return await second.result()

    with TestApp(app) as test:
        assert test.submit(edit, key="k").result() == "new"


@pytest.mark.parametrize("way", WAYS)
def test_a_replacement_cannot_be_urgent_as_an_older_body_could_then_win(test, way):
    with pytest.raises(InvalidRequest, match="could overtake an earlier submit"):
        test.submit("save", key="k", args={"text": "new"}, urgent=True, **WAYS[way])
