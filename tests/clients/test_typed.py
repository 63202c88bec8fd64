"""Submitting a job by its function, and with `with_args`."""

import asyncio
import functools
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from inturn import App, Client, Context, InturnError, InvalidRequest, SyncClient
from inturn.testing import TestApp

PROGRAM = """
from typing import Any, assert_type
from inturn import App, Client, Context, JobHandle, SyncClient
from inturn.testing import TestApp

app = App("fleet")

class Pool:
    size: int

@app.job
async def upgrade(ctx: Context[Pool], version: str, *, slot: int = 0) -> list[int]:
    ctx.resources.sise  # wrong
    return [ctx.resources.size]

@app.job(name="other")
async def bare(count: int) -> str: return ""

@app.job(timeout="1m")
def threaded(ctx: Context, count: int) -> float:
    assert_type(ctx.resources, Any)
    return 1

@app.job
def threaded_bare() -> None: ...

async def main(client: Client, sync: SyncClient, test: TestApp) -> None:
    assert_type(await (await client.submit(upgrade.with_args(version="2"), key="k")).result(), list[int])
    assert_type(await (await client.submit(bare.with_args(1), key="k")).result(), str)
    assert_type(sync.submit(threaded.with_args(count=1), key="k").result(), float)
    assert_type(sync.submit(threaded_bare.with_args(), key="k").result(), None)
    assert_type(test.submit(upgrade.with_args("2", slot=1), key="k").result(), list[int])
    assert_type(await client.submit(upgrade, key="k", args={}), JobHandle[Any])
    assert_type(sync.submit("upgrade", key="k").result(), Any)
    assert_type(await bare(1), str)
    upgrade.with_args(version=2)  # wrong
    upgrade.with_args(verson="2")  # wrong
    upgrade.with_args()  # wrong
    upgrade.with_args("2", 1)  # wrong
    bare.with_args(count="1")  # wrong
    threaded.with_args("1")  # wrong
    threaded_bare.with_args(1)  # wrong
    sync.submit(bare.with_args(1), key="k").result() + 1  # wrong
    await client.submit(bare.with_args(1))  # wrong
"""


def test_mypy_finds_the_wrong_lines_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", report))) == wrong, report


class Receipt(BaseModel):
    at: datetime
    total: Decimal = Field(alias="Total")
    ports: dict[int, set[str]]


class Renamed(BaseModel):
    count: int = Field(default=0, serialization_alias="n")


RECEIPT = Receipt(at=datetime(2030, 1, 1, tzinfo=UTC), Total=Decimal("1.10"), ports={1: set("abcdef")})


async def test_each_client_takes_a_function_and_gives_the_annotated_result(app, workers, client, broker):
    @app.job(name="billing.pay")
    async def pay(ctx: Context, receipt: Receipt, twice: bool = False) -> Receipt:
        return receipt

    await workers.start(app)
    assert await (await client.submit(pay.with_args(RECEIPT), key="k")).result() == RECEIPT
    typed, plain = await client.submit_many(
        [{"job": pay.with_args(receipt=RECEIPT), "key": "k"}, {"job": pay, "key": "k", "args": {"receipt": RECEIPT}}]
    )
    assert await typed.result() == RECEIPT
    assert (await plain.result())["Total"] == "1.10"

    def from_a_thread():
        with SyncClient(app.name, broker.url) as sync:
            return sync.submit(pay.with_args(RECEIPT, True), key="k").result()

    assert await asyncio.to_thread(from_a_thread) == RECEIPT


async def test_a_wrong_submit_is_refused_before_anything_is_sent():
    app, other = App("fleet"), App("other")

    @app.job
    async def upgrade(ctx: Context, slot: int) -> None: ...

    @other.job
    async def foreign() -> None: ...

    @app.job(name="one")
    @app.job(name="two")
    async def both() -> None: ...

    wrapper = functools.wraps(upgrade)(lambda: None)
    for job, args, message in [
        (upgrade.with_args(slot="x"), None, 'Bad argument "slot"'),
        (upgrade.with_args(slto=1), None, 'Did you mean "slot"'),
        (upgrade, {}, '"slot" is missing'),
        (upgrade.with_args(1), {"slot": 2}, "not both"),
        (foreign, None, 'but of app "other"'),
        (both.with_args(), None, "Submit it by name"),
        (wrapper, None, "Put @app.job on it"),
    ]:
        with TestApp(app), pytest.raises(InvalidRequest, match=message):
            await Client("fleet").submit(job, key="k", args=args)
    with pytest.raises(TypeError, match="not 2"):
        upgrade.with_args(1, 2)
    with pytest.raises(TypeError, match="twice"):
        upgrade.with_args(1, slot=2)


def test_a_test_app_takes_typed_submits_and_typed_resources():
    @asynccontextmanager
    async def lifespan():
        yield RECEIPT

    app = App("fleet", lifespan=lifespan)

    class Billing:
        async def last(self, context: Context[Receipt]) -> Receipt:
            return context.resources

    last = app.job(Billing().last)
    with TestApp(app) as test:
        assert test.submit(last.with_args(), key="k").result() == RECEIPT


@pytest.mark.parametrize(("returned", "annotation"), [("x", int), (Renamed(count=5), Renamed)])
def test_a_result_that_cannot_be_read_back_as_it_was_is_an_error(returned, annotation):
    app = App("fleet")

    @app.job
    async def count() -> annotation:
        return returned

    with TestApp(app) as test, pytest.raises(InturnError, match="succeeded, but its result does not fit"):
        test.submit(count.with_args(), key="k").result()
