"""Format 1 names a helper by its first call, so a replay cannot know the helper until it has got that far."""

import asyncio
from hashlib import blake2b

import pytest

from inturn import App, Context, Diverged
from inturn.runner import execution
from inturn.runner.history import History
from inturn.testing import TestApp

NOW, AN_HOUR = 1_893_456_000_000, 3_600_000


@pytest.fixture
def flashed():
    return []


@pytest.fixture
def upgraded(monkeypatch, flashed):
    """A job whose helper has flashed a switch with the token "old", while the job itself went on to wait."""
    label = blake2b(b'["flash",[["switch"],[]],["old"]]', digest_size=4).hexdigest()
    left = {
        "code": ("code", NOW - 9_000, None),
        f"{label}.1/flash#1": ("done", NOW - 4_000, "[null]"),
        "sleep#1": ("sleep", NOW - 3_000, NOW + AN_HOUR),
    }
    monkeypatch.setattr(execution, "History", lambda stored, code: History(stored or left, code))
    app = App("upgraded", partitions=1)

    @app.step
    async def flash(device: str):
        flashed.append(device)

    async def helper(token):
        await asyncio.sleep(5)
        await flash("switch")

    @app.job
    async def job(ctx: Context, token: str):
        flashing = asyncio.create_task(helper(token))
        await ctx.sleep("1h")
        await flashing

    with TestApp(app, now="2030-01-01T00:00:00Z") as test:
        yield test


def test_a_helper_that_is_slow_to_reach_its_step_does_not_repeat_it(upgraded, flashed):
    assert upgraded.submit("job", key="k", args={"token": "old"}).outcome(timeout="2h").state == "succeeded"
    assert flashed == []


def test_a_slow_helper_whose_name_has_changed_stops_the_job(upgraded, flashed):
    with pytest.raises(Diverged, match="in another task"):
        upgraded.submit("job", key="k", args={"token": "new"}).outcome(timeout="2h")
    assert flashed == []
