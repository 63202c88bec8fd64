"""Each way of giving a job its arguments, with a worker at the other end."""

import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pytest
from pydantic import SecretStr

from inturn import App, Context, Page
from inturn.cli.common.arguments import split_words
from inturn.declarative.caller import decode
from inturn.declarative.templates import parse
from inturn.jobfile import read_jobs
from inturn.testing import TestApp
from inturn.wire.envelope import Message
from inturn.wire.errors import InvalidRequest
from tests.http.conftest import api_of, serve_api, serve_asgi  # noqa: F401
from tests.support.signals import PATIENCE
from tests.values.samples import CONCEALED, OPEN, SECRET, picture
from tests.values.test_round_trips import step

if TYPE_CHECKING:
    from inturn import Context as Unimported

LONG = "1.000000000000000001"
OPEN_VALUES = [value for _, value in OPEN]
VALUES = OPEN_VALUES + [value for _, value in CONCEALED]


@pytest.mark.partitions(1)
async def test_a_long_number_reaches_a_decimal_by_every_way(app, workers, client, serve_api, tmp_path):  # noqa: F811
    @app.job
    async def pay(amount: Decimal) -> str:
        return str(amount)

    await workers.start(app)
    http = await serve_api(app)
    job = f'{{"job": "pay", "key": "k", "id": "ID", "args": {{"amount": {LONG}}}}}'
    for name, body in {"one": job, "list": f"[{job}]"}.items():
        assert (await http.post("/v1/jobs", content=body.replace("ID", name))).status_code == 202
    plain = Message(app.names.jobs, "k", job.replace("ID", "amqp").encode(), client.properties(client.clock()))
    await client.transport.send([plain], ["amqp"])
    (tmp_path / "jobs.jsonl").write_text(job.replace("ID", "file"))
    await client.submit_many(fields for _, fields in read_jobs(tmp_path / "jobs.jsonl"))
    await client.submit("pay", key="k", id="words", args=split_words([f"amount:={LONG}"], 0)[1])
    await (await client.submit("pay", key="k", id="client", args={"amount": Decimal(LONG)})).result(PATIENCE)
    for name in ("one", "list", "amqp", "file", "words", "client"):
        assert await client.job("k", name).result(PATIENCE) == LONG, name


def test_a_long_number_passes_from_one_call_of_a_toml_job_to_the_next():
    answer = step(Any).keep(decode(f'{{"rates": [{LONG}]}}'))[1]
    values = {"steps": {"quote": answer}, "args": {"price": Decimal("1.10")}}
    assert parse("{{ steps.quote }} {{ args.price }}").text(values) == f'{{"rates":[{LONG}]}} 1.10'


def test_arguments_and_step_results_survive_a_crash():
    app, seen = App("shop", partitions=1), []

    @app.step
    async def echo(value):
        return value

    @app.job
    async def use(ctx: Context, value) -> None:
        result = await echo(value)
        await ctx.sleep("1h")
        seen.append((value, result))

    with TestApp(app) as test:
        job = test.submit(use, key="k", args={"value": VALUES})
        test.advance("1m")
        assert SECRET not in test.status("k").model_dump_json()
        test.crash()
        job.result()
    assert picture(seen[0]) == picture((VALUES, VALUES))


def test_a_schedules_arguments_arrive_and_may_hold_no_secret():
    app, seen = App("shop", partitions=1), []

    @app.job
    async def use(value) -> None:
        seen.append(value)

    app.schedule("nightly", use, cron="@daily", args={"value": OPEN_VALUES})
    with pytest.raises(InvalidRequest, match=r'"value\.token" holds a secret'):
        app.schedule("other", use, cron="@daily", args={"value": {"token": SecretStr(SECRET)}})
    with TestApp(app) as test:
        test.fire("nightly")
    assert picture(seen[0]) == picture(OPEN_VALUES)


def test_items_and_cursors_arrive():
    app, seen, cursors = App("shop", partitions=1), [], []

    async def source(cursor, size):
        cursors.append(cursor)
        return Page(VALUES, next=OPEN_VALUES) if cursor is None else Page([])

    @app.campaign(source=source, concurrency=1)
    async def remind(item) -> None:
        seen.append(item)

    with TestApp(app) as test:
        assert test.run_campaign("remind").failed == 0
    assert picture(seen) == picture(VALUES)
    assert picture(cursors) == picture([None, OPEN_VALUES])


def test_a_rollouts_own_arguments_and_its_runs_arrive():
    app, seen = App("shop", partitions=1), []

    @app.job
    async def use(own, given, amount: Decimal) -> None:
        seen.append((own, given, amount))

    async def source(cursor, size):
        return Page(["sw-1"])

    app.rollout("all", use, source=source, key=str, args={"own": VALUES})
    with TestApp(app) as test:
        with pytest.raises(InvalidRequest, match='"given" holds a secret'):
            test.run_campaign("all", {"given": SecretStr(SECRET)})
        test.run_campaign("all", {"given": OPEN_VALUES} | split_words([f"amount:={LONG}"], 0)[1])
    assert picture(seen[0]) == picture((VALUES, OPEN_VALUES, Decimal(LONG)))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are evaluated when the function is defined.")
def test_a_type_for_the_type_checker_alone_matters_only_where_it_is_needed():
    app = App("shop", partitions=1)

    @dataclass
    class Answer:
        by: Unimported

    @app.step
    async def fetch(ctx: Unimported):
        return Answer(1)

    @app.job
    async def use(ctx: Unimported, count: int) -> Unimported:
        return (await fetch(ctx)).by + count

    async def source(cursor, size: Unimported) -> Unimported:
        return Page([1])

    @app.campaign(source=source)
    async def remind(item: int) -> Unimported: ...

    with TestApp(app) as test:
        assert test.submit(use, key="k", args={"count": 2}).result() == 3
        assert test.run_campaign("remind").sent == 1

    @app.job
    async def needs(things: list[Unimported]) -> None: ...

    with pytest.raises(TypeError, match=r"needs\(\) is needed at run time.*Unimported"):
        app.check()
