import asyncio

import pytest

from examples import picture_later
from inturn.hooks import Request
from inturn.testing import TestApp
from tests.support.processes import Process


def test_the_vendor_example_gets_both_of_its_callbacks(broker, app_name):
    with Process("-m", "examples.vendor_callback", env={"INTURN_URL": broker.url, "SHOP_APP": app_name}) as example:
        assert example.wait(150) == 0, example.output
    assert "GET /users/17 -> {'name': 'Ada', 'plan': 'gold'}" in example.output
    assert "credit_report -> {'score': 742}" in example.output


def test_the_picture_example_sends_one_picture_after_each_visits_last_message(logs):
    def pictures():
        return [line["picture"] for line in logs if line["event"] == "picture_sent"]

    with TestApp(picture_later.app) as test:

        def message(**fields):
            return picture_later.xml(
                FromUserName="ann", ToUserName="us", CreateTime=int(test.now.timestamp()), **fields
            )

        def deliver(body):
            return test.call_hook("wechat", body, id=Request(body).field("MsgId"))

        assert Request(deliver(message(MsgType="event", Event="subscribe")).body).field("ToUserName") == "ann"
        assert deliver(message(MsgType="event", Event="unsubscribe")).text == "success"
        sent = []
        for text, pause, expected in [
            ("hello", "90s", []),
            ("cats", "119s", []),
            ("dogs", "10m", ["dogs.jpg"]),
            ("again", "121s", ["dogs.jpg", "again.jpg"]),
        ]:
            sent.append(message(Content=text, MsgId=len(sent) + 1))
            for body in reversed(sent):
                deliver(body)
            test.advance(pause)
            assert pictures() == expected


@pytest.mark.usefixtures("certain_answers")
async def test_the_picture_example_shakes_hands_and_schedules_one_picture_for_each_user(
    app, workers, client, serve_api, monkeypatch
):
    monkeypatch.setenv("WECHAT_TOKEN", "any-text")
    app.job(picture_later.send_picture)
    app.hook("wechat", verify=picture_later.wechat)(picture_later.on_message)
    await workers.start(app)
    await picture_later.main(20, str((await serve_api(app)).base_url))
    keys = await asyncio.gather(*(client.status(f"user-{number}") for number in range(20)))
    assert [len(key.scheduled) for key in keys] == [1] * 20
