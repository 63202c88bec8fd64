import asyncio
import json
from collections import Counter

from examples import school_reminders
from inturn import App, cli
from tests.recipes.crashing_app import AUDIENCE
from tests.recipes.sources import counts, numbers
from tests.support.processes import processes  # noqa: F401
from tests.support.signals import eventually


async def test_after_kill_9_nobody_is_missed_or_with_at_most_once_repeated(app, broker, client, processes, tmp_path):  # noqa: F811
    def start(**env):
        env |= {"APP_NAME": app.name, "FOLDER": tmp_path}
        return processes.worker("tests.recipes.crashing_app:app", broker.url, env=env, lease="4s")

    def sent(name):
        return Counter(map(int, (tmp_path / name).read_text().split()))

    worker = await asyncio.to_thread(start, STALL=1)
    repeating, skipping = client.campaign("repeating"), client.campaign("skipping")
    await asyncio.gather(repeating.run(), skipping.run())
    await eventually(lambda: len(list(tmp_path.glob("*.stalled"))) == 2)
    worker.kill()
    await asyncio.to_thread(start)

    assert counts(await repeating.wait("90s")) == ("succeeded", AUDIENCE, 0, 0)
    assert sent("repeating").keys() == set(range(AUDIENCE))
    assert 0 < sent("repeating").total() - AUDIENCE <= 2000

    status = await skipping.wait("90s")
    assert counts(status) == ("succeeded", AUDIENCE - status.skipped, 0, status.skipped)
    assert status.sent < len(sent("skipping")) == sent("skipping").total()
    assert 0 < status.skipped <= 2000


async def test_a_deploy_may_add_a_campaign(app, broker, client, processes, tmp_path):  # noqa: F811
    def start(**env):
        env |= {"APP_NAME": app.name, "FOLDER": tmp_path}
        return processes.worker("tests.recipes.crashing_app:app", broker.url, env=env)

    worker = await asyncio.to_thread(start)
    assert len(await client.campaigns()) == 2
    worker.terminate()
    await asyncio.to_thread(worker.wait)
    await asyncio.to_thread(start, ADDED=1)
    assert len(await client.campaigns()) == 3


def renamed(example, app):
    """The example's app, on the test's own queues."""
    copy = App(app.name, partitions=app.partitions)
    copy.jobs, copy.campaigns = example.app.jobs, dict(example.app.campaigns)
    return copy


async def test_the_school_example_is_run_from_the_command_line(
    app, broker, workers, tmp_path, monkeypatch, capsys, logs
):
    monkeypatch.setenv("SCHOOL_DB", str(tmp_path / "school.db"))
    school_reminders.enrol(2500)
    school = renamed(school_reminders, app)
    # Or it would fire, whenever the test ran on the hour.
    monkeypatch.setattr(school.campaigns["remind"].cron, "expression", "0 0 6 29 2 ?")
    school.campaign(name="endless", source=numbers(10**9), rate="5/s")(lambda number: None)
    await workers.start(school)

    async def inturn(*words, code=0):
        assert await asyncio.to_thread(cli.run, [*words, "--app", app.name, "--url", broker.url]) == code
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words else out + err

    assert "Asia/Shanghai" in await inturn("schedule")
    assert (await inturn("schedule", "remind", "--json"))[0]["next"].endswith("-02-28T22:00:00Z")
    assert "would go to 2,500 items" in await inturn("campaign", "run", "remind", "--dry-run")
    assert 'Did you mean "remind"' in await inturn("campaign", "run", "remnd", code=3)
    assert "succeeded | 2,500 of 2,500 (100%) done | 2,500 sent" in await inturn("campaign", "run", "remind", "text=Hi")
    reminded = [(line["user"], line["text"]) for line in logs if line["event"] == "reminded"]
    assert sorted(reminded) == [(user, "Hi") for user in range(1, 2501)]

    assert (await inturn("campaign", "run", "endless", "--detach", "--json"))["state"] == "running"
    assert "already running" in await inturn("campaign", "run", "endless", code=1)
    assert "endless: paus" in await inturn("campaign", "pause", "endless")
    assert "endless: running" in await inturn("campaign", "resume", "endless")
    await inturn("campaign", "cancel", "endless")
    assert "endless: cancelled" in await inturn("campaign", "status", "endless", "--watch", code=1)
    rows = [line.split()[:3] for line in (await inturn("campaign", "status")).splitlines()[1:]]
    assert rows == [["endless", "campaign", "cancelled"], ["remind", "campaign", "succeeded"]]
