import asyncio

import pytest

from inturn import Fail, Page, cli
from tests.support.signals import eventually

pytestmark = pytest.mark.usefixtures("certain_answers")


async def test_schedules_are_put_listed_paused_and_deleted(app, workers, inturn):
    @app.job
    async def backup(depth: int): ...

    await workers.start(app)
    made = await inturn("schedule", "put", "c17", "depth=2", "--cron", "0 6 29 2 *", "--job", "backup", "--json")
    assert (made.code, made.json()["args"]) == (0, {"depth": "2"})
    mistaken = await inturn("schedule", "put", "c18", "--cron", "0 25 * * *", "--job", "backup")
    assert (mistaken.code, "not a valid hour" in mistaken.err) == (2, True)
    assert "paused" in (await inturn("schedule", "pause", "c17")).out
    for words in ([], ["c17"], ["list", "--prefix", "c"]):
        assert [each["state"] for each in (await inturn("schedule", *words, "--json")).json()] == ["paused"]
    assert "active" in (await inturn("schedule", "resume", "c17")).out
    assert [(await inturn("schedule", verb, "c17")).code for verb in ("delete", "delete", "list")] == [0, 3, 3]


async def test_an_instance_is_run_and_its_failures_come_as_csv(app, workers, client, inturn, capsysbinary):
    @app.campaign(source=lambda cursor, size: Page(["fine", "=Zoë"]))
    async def remind(user: str):
        if user != "fine":
            raise Fail("unknown")

    async def has_a_letter():
        return (await client.backlog()).dead

    await workers.start(app)
    ran = await inturn("campaign", "run", "remind", "--instance", "c 17")
    assert (ran.code, "inturn campaign failures remind --instance 'c 17' --run " in ran.err) == (1, True)
    assert "remind/c 17" in (await inturn("campaign", "status")).out
    late = await inturn("campaign", "cancel", "remind", "--instance", "c 17", "--run", "earlier")
    assert (late.code, "nothing was done" in late.err) == (1, True)
    await eventually(has_a_letter)
    assert '"=Zoë"' in (await inturn("campaign", "failures", "remind", "--instance", "c 17")).out

    capsysbinary.readouterr()
    assert await asyncio.to_thread(cli.run, ["campaign", "failures", "remind", "--instance", "c 17", "--csv"]) == 0
    assert capsysbinary.readouterr().out.decode().startswith('\ufeff"position","item","error","at"\r\n"1","\'=Zoë",')
