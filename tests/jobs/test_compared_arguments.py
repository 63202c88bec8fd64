"""Which parts of a step's arguments a replay compares, and values at the edge of what JSON carries."""

import dataclasses
import itertools
from typing import NotRequired

import attrs
import pytest
from pydantic import HttpUrl, PostgresDsn
from typing_extensions import TypedDict

from inturn import Context, Diverged, Volatile
from inturn.testing import TestApp


class Request(TypedDict):
    path: str
    token: Volatile[str]
    then: NotRequired["Request"]


@dataclasses.dataclass
class Order:
    request: Request


@attrs.define
class Device:
    name: str
    token: Volatile[str] = ""


def request(path, token):
    return {"path": path, "token": token}


def run(version, annotation, make):
    runs = map(str, itertools.count())

    @version.app.step
    async def send(what: annotation) -> None: ...

    @version.job
    async def job():
        await send(make(next(runs)))

    with TestApp(version.app) as test:
        test.submit("job", key="k").result()


@pytest.mark.parametrize(
    ("annotation", "make"),
    [
        (Request, request),
        (Request | None, lambda *given: request("/", "") | {"then": request(*given)}),
        (list[Request], lambda *given: [request(*given)]),
        (dict[str, Request], lambda *given: {"first": request(*given)}),
        (Order, lambda *given: Order(request(*given))),
        (Device, Device),
    ],
    ids=["TypedDict", "nested", "in a list", "in a dict", "in a dataclass", "attrs"],
)
def test_all_but_the_volatile_part_is_compared(old, new, annotation, make):
    run(old, annotation, lambda varying: make("/", varying))
    with pytest.raises(Diverged, match='another value for "what"'):
        run(new, annotation, lambda varying: make(varying, "token"))


@pytest.mark.parametrize(("kind", "text"), [(HttpUrl, "https://example.com/"), (PostgresDsn, "postgres://a:1,b:2/")])
def test_a_url_is_compared(old, new, kind, text):
    run(old, kind, lambda _: kind(text))
    with pytest.raises(Diverged, match='another value for "what"'):
        run(new, kind, lambda varying: kind(text + varying))


@pytest.mark.parametrize("annotation", [int, list[int], dict])
def test_an_integer_too_long_for_a_parser_arrives_or_is_refused(old, annotation):
    number = -(10**5000)
    value = {int: number, list[int]: [1, number], dict: {"n": number}}[annotation]

    @old.app.step
    async def echo(given) -> annotation:
        return given

    @old.job
    async def job(ctx: Context, given: annotation):
        result = await echo(given)
        await ctx.sleep("1h")
        old.trail.append(result == value)
        return result

    with TestApp(old.app, max_waiting=0, check_replay=False) as test:
        outcome = test.submit("job", key="k", args={"given": value}).outcome()
    assert old.trail == [True]
    assert "The job's result cannot be serialised" in outcome.error
