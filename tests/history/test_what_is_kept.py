"""Results, secrets and names in the archive, and the doctor's view of it."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

import inturn
from inturn import App, InvalidRequest, Page, Refused, SyncClient
from inturn.admin.checks import harmful_policies
from inturn.admin.history import judge_history
from inturn.history.settings import HistorySettings
from inturn.testing import TestApp
from inturn.wire.envelope import Message
from inturn.wire.presence import ArchiveStatus
from inturn.wire.values.packing import MASK
from inturn_topology import Names


class Account(BaseModel):
    user: str
    pin: SecretStr


@pytest.fixture
def test():
    app = App("fleet", partitions=4)

    @app.step
    async def give(value):
        return value

    @app.step
    async def typed() -> Account:
        return Account(user="ann", pin=SecretStr("hunter-typed"))

    @app.step
    async def loosely_typed() -> Account:
        return {"user": "ann", "pin": "hunter-loose"}

    @app.step
    async def log_in() -> str:
        return "hunter-plain"

    @app.job
    async def gives(values: list) -> None:
        for value in values:
            await give(value)

    @app.job
    async def leaks(password: SecretStr, pin: SecretStr) -> dict:
        account = await typed()
        assert (await loosely_typed()).pin.get_secret_value() == "hunter-loose"
        await log_in()
        await give({"expires": 60, "accessToken": "hunter-named", "author": "ann"})
        await give([f"set {password.get_secret_value()!r}", account.pin.get_secret_value(), 987654, 1.5])
        return {"echo": password.get_secret_value(), "link": "https://example.com/f?signature=hunter-url"}

    async def items(cursor: int | None, size: int) -> Page[int]:
        return Page([1])

    @app.campaign(source=items)
    async def remind(item: int) -> None:
        await asyncio.sleep(30)

    @app.job
    async def many(keys: list[SecretStr]) -> str:
        return await give(keys[-1].get_secret_value())

    with TestApp(app) as running:
        yield running


def test_steps_keep_their_results_and_those_that_do_not_fit_say_how_long_they_were(test):
    values = ["a" * 30_000, {"ports": [1, 2]}, "b" * 40_000, None, "c" * 900, "d" * 200]
    test.submit("gives", key="k", args={"values": values})
    [listed] = test.history().jobs
    assert [each.result or each.omitted_result_chars for each in listed.steps] == [
        *(30_002, values[1], 40_002, None, 902, values[5])
    ]
    whole = test.archived_job(listed.ref)
    assert [each.result or each.omitted_result_chars for each in whole.steps] == [30_002, *values[1:]]


def test_no_result_in_the_archive_has_a_secret(test):
    test.submit("leaks", key="k", args={"password": 'hunter-"é\\', "pin": "987654"})
    [listed] = test.history().jobs
    for job in (listed, test.archived_job(listed.ref)):
        assert job.result == {"echo": MASK, "link": f"https://example.com/f?signature={MASK}"}
        assert [each.result for each in job.steps] == [
            *[{"user": "ann", "pin": MASK}] * 2,
            MASK,
            {"expires": 60, "accessToken": MASK, "author": "ann"},
            [f"set '{MASK}'", MASK, MASK, 1.5],
        ]
    test.submit("many", key="m", args={"keys": [f"hunter-{n}" for n in range(200)]})
    [job] = test.history(key="m").jobs
    assert (job.result, job.steps[0].result) == (MASK, MASK)


def test_lists_mask_a_secret_argument_that_a_result_quotes_and_the_caller_gets_it_whole(test):
    job = test.submit("leaks", key="k", args={"password": "hunter22", "pin": "987654"})
    [of_key] = test.wait(test.client.status("k", history=True)).finished
    [found] = test.wait(test.client.jobs(state="succeeded")).jobs
    assert of_key.result["echo"] == found.result["echo"] == MASK
    assert test.wait(test.client.job("k", job.id).result())["echo"] == "hunter22"


def test_json_that_is_nested_deeply_within_text_stops_no_partition(test):
    text = '"secret"'
    for _ in range(6):
        text = "[" * 190 + json.dumps({"$types": {}, "secret": text}) + "]" * 190
    assert test.submit("gives", key="k", args={"values": [text, SecretStr("hunter22")]}).state == "succeeded"
    assert "hunter22" not in test.archived_job(test.history().jobs[0].ref).model_dump_json()


def test_a_program_can_say_for_whom_it_submits_and_acts(test):
    nothing = {"args": {"values": []}}
    with inturn.on_behalf_of("ann@example.com"), SyncClient("fleet") as client:
        client.submit("gives", key="k", id="one", **nothing)
        client.submit_many([{"job": "gives", "key": "k", "id": "many", **nothing}])
        client.submit("many", key="k", id="other", delay="1h", args={"keys": []})
        # Unlike a token, it may replace a job of another name.
        client.submit("gives", key="k", id="other", replace=True, **nothing)
        test.advance(0)
        test.wait(test.client.pause("k"))
        test.put_schedule("nightly", cron="0 3 * * *", job="gives", **nothing)
    test.submit("gives", key="nameless", **nothing)
    assert [each.id for each in test.history(submitter="client ann@example.com").jobs] == ["other", "many", "one"]
    assert {each.action for each in test.actions(by="client ann@example.com").actions} == {"pause", "put_schedule"}
    assert test.history(key="nameless").jobs[0].submitter is None
    with pytest.raises(InvalidRequest, match="one line"), inturn.on_behalf_of("ann\n\ud800"):
        pass


def test_a_change_of_a_schedule_is_recorded_without_its_client_and_a_refused_one_is_not(test):
    with pytest.raises(InvalidRequest):
        test.put_schedule("typo", cron="0 3 * * *", job="givse")
    with pytest.raises(inturn.JobNotFound):
        test.delete_schedule("nightly")
    test.put_schedule("nightly", cron="0 3 * * *", job="gives", args={"values": ["private"]})
    test.pause_schedule("nightly")
    test.delete_schedule("nightly")
    assert [(each.action, each.details) for each in test.actions().actions] == [
        ("delete_schedule", {"schedule": "nightly"}),
        ("pause_schedule", {"schedule": "nightly"}),
        ("put_schedule", {"schedule": "nightly", "cron": "0 3 * * *", "timezone": "UTC", "job": "gives"}),
    ]


def test_an_action_on_a_campaign_is_recorded_although_its_client_dies_before_the_answer(test, monkeypatch):
    campaign = test.client.campaign("remind")
    with pytest.raises(Refused):
        test.wait(campaign.pause())

    async def die(_backoff_or_instance, *_):
        raise ConnectionAbortedError

    monkeypatch.setattr("inturn.client.campaigns._Backoff.wait", die)
    monkeypatch.setattr("inturn.client.campaigns._Instance._until", die)
    for call in (campaign.run, campaign.cancel):
        with pytest.raises(ConnectionAbortedError):
            test.wait(call())
    run = test.wait(campaign.status()).id
    assert sorted((each.action, each.details["run"]) for each in test.actions().actions) == [
        ("cancel_campaign", run),
        ("run_campaign", run),
    ]


def test_a_note_that_is_sent_again_is_one_action(test):
    bodies = [json.dumps({"op": "note", "action": "drop_dead", "token": token}).encode() for token in "aab"]
    test.wait(test.client.transport.send([Message(test.client.names.control, "k", body) for body in bodies], "aab"))
    assert len(test.actions().actions) == 2


@pytest.mark.parametrize(
    ("policy", "is_harmful"),
    [
        ({"overflow": "drop-head"}, True),
        ({"message-ttl": 60_000}, True),
        ({"delivery-limit": 20}, True),
        ({"max-length-bytes": 1_000}, True),
        ({"max-length-bytes": 500_000_000}, False),
        ({"max-length": 8_000_000, "overflow": "reject-publish"}, False),
    ],
)
def test_the_doctor_finds_a_policy_that_would_lose_records(policy, is_harmful):
    names = Names("fleet")
    queue = {"policy": "p", "effective_policy_definition": policy, "arguments": {"x-max-length-bytes": 100_000_000}}
    found = harmful_policies({names.history: queue}, names, 1)
    assert [names.history in each.message for each in found] == [True] * is_harmful


def test_the_doctor_tells_of_workers_that_write_to_different_databases():
    def levels(*urls):
        statuses = [ArchiveStatus(lag=0, dropped=0, database=HistorySettings(url).database_id) for url in urls]
        return [each.level for each in judge_history("q", 0, [SimpleNamespace(history=each) for each in statuses])]

    assert levels("postgresql://a:1@db/x", "postgres://b:2@db/x?sslmode=require") == ["ok"]
    assert levels("postgresql://a:1@db/x", "postgresql://a:1@db/y") == ["warning"]


class Login(BaseModel):
    user: str
    password: SecretStr


class Anonymous(BaseModel):
    realm: str


@pytest.mark.parametrize(
    "args",
    [
        {"pasword": "hunter22"},
        {"pw": {"value": "hunter22"}},
        {"password": "x", "login": {"user": "ann", "pasword": "hunter22"}},
        {"password": "x", "logn": {"user": "ann", "password": "hunter22"}},
    ],
)
def test_a_secret_under_a_misspelt_name_is_shown_nowhere(args):
    app = App("fleet", partitions=1)

    @app.job
    async def connect(host: str, password: SecretStr, login: Login | Anonymous | None = None) -> None: ...

    with TestApp(app) as test:
        test.wait(test.client.pause("sw"))
        job = test.wait(test.client.submit("connect", key="sw", args=args | {"host": "sw-17"}))
        shown = [test.wait(job.status())]
        test.wait(test.client.resume("sw"))
        shown += [test.wait(job.outcome()), *test.dead_letters, *test.history().jobs]
        assert [("hunter22" in repr(each), "sw-17" in repr(each)) for each in shown] == [(False, True)] * 4

        fine = {"host": "sw-17", "password": "x", "login": {"realm": "lab"}}
        assert test.wait(test.wait(test.client.submit("connect", key="sw", args=fine)).outcome()).args == fine | {
            "password": MASK
        }


@pytest.mark.parametrize(
    "body",
    [
        b'{"job": "conect", "id": "sw-17", "args": {"password": "hunter22"}}',
        b'{"job": "connect", "id": "sw-17", "arguments": {"password": "hunter22"}}',
        b'{"job": "connect", "id": "sw-17", "pasword": "hunter22"}',
    ],
)
def test_a_dead_letter_has_no_secret_if_the_job_or_a_field_is_misspelt(body):
    app = App("fleet", partitions=1)

    @app.job
    async def connect(password: SecretStr) -> None: ...

    with TestApp(app) as test:
        test._harness.broker.publish(Message(app.names.jobs, "sw", body))
        test.advance("1h")
        [letter] = test.dead_letters
        assert ("hunter22" in letter.body, "sw-17" in letter.body) == (False, True)


def test_the_record_of_a_resume_names_the_failed_job_that_it_skipped():
    app = App("fleet")

    @app.job(on_failure="pause")
    async def upgrade() -> None:
        raise inturn.Fail("no space")

    with TestApp(app) as test:
        test.submit("upgrade", key="k", id="up")
        for act in (test.client.resume, test.client.pause, test.client.resume):
            test.wait(act("k"))
        recorded = [(each.action, each.id, each.details) for each in reversed(test.actions().actions)]
        assert recorded == [("resume", "up", {"skipped": True}), ("pause", None, {}), ("resume", None, {})]
