"""The codecs alone: what is written is what is read."""

import json
import re
import sqlite3
import sys
import threading
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from random import Random
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, PlainValidator, PrivateAttr, SecretStr

from inturn import Fail
from inturn.app.audience import Codec
from inturn.app.codecs import Arguments, StepResult, parameters_of, write_job_result
from inturn.app.submissions import write_submission
from inturn.wire.envelope import Properties
from inturn.wire.errors import InvalidRequest
from inturn.wire.values.packing import hide_secrets
from inturn_topology import Names
from tests.values.samples import (
    CONCEALED,
    NAIVE,
    OPEN,
    SECRET,
    Account,
    Approved,
    Box,
    Declined,
    Login,
    Open,
    Payment,
    Price,
    Quota,
    State,
    picture,
    random_value,
)


def function_of(annotation):
    def function(value): ...

    function.__annotations__ = {"value": annotation, "return": annotation}
    return function


def step(annotation):
    return StepResult(function_of(annotation), "fetch")


def items(annotation, **options):
    function = function_of(annotation)
    return Codec(function, parameters_of(function)[0], "An item", **options)


def body_of(value):
    fields = {"job": "use", "key": "k", "args": {"value": value}}
    return write_submission(Names("shop"), fields, 0, Properties())[0].body


def argument(annotation, body):
    return Arguments(function_of(annotation), "use").read(body.decode())["value"]


def assert_arrives(annotation, value):
    text, kept = step(annotation).keep(value)
    item, body = items(annotation).write(value), body_of(value)
    for got in (kept, step(annotation).read(text), items(annotation).read(item), argument(annotation, body)):
        assert picture(got) == picture(value)
    for written in (text, item, body):
        json.loads(written, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))
    assert SECRET.encode() not in hide_secrets(body)
    assert SECRET.encode() not in hide_secrets(body_of(json.dumps([[0, item]])))


@pytest.mark.parametrize(("annotation", "value"), OPEN + CONCEALED)
def test_a_value_arrives_with_its_annotation_and_without(annotation, value):
    assert_arrives(annotation, value)
    assert_arrives(Any, value)


@pytest.mark.parametrize("seed", range(10))
def test_random_values_arrive(seed):
    rng = Random(seed)
    for _ in range(40):
        value = random_value(rng)
        assert_arrives(
            rng.choice([Any, type(value), type(value) | None] if type(value) in (list, dict) else [Any]), value
        )


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (Payment, {"cents": "5"}, Payment(cents=5)),
        (Payment, {"cents": 5}, Payment(cents=5)),
        (list[Open], [{"content": (1,)}], [Open(content=(1,))]),
        (SecretStr, "a", SecretStr("a")),
        (Box, {"content": Decimal("1.10")}, Box(Decimal("1.10"))),
        (dict, Payment(cents=5), {"cents": 5}),
        (str, UUID(int=1), str(UUID(int=1))),
        (str, datetime(2030, 1, 1, tzinfo=UTC), "2030-01-01T00:00:00Z"),
        (list[int], (1, 2), [1, 2]),
        (State, "up", State.UP),
        (float, 1, 1.0),
    ],
)
def test_a_value_of_another_type_is_converted_to_its_annotation(annotation, given, expected):
    for got in (step(annotation).keep(given)[1], argument(annotation, body_of(given))):
        assert picture(got) == picture(expected)


def test_rows_and_iterators_arrive_as_dicts_and_lists():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    row = database.execute("select 5 as cents").fetchone()
    database.close()
    assert step(Any).keep({"rows": iter([row]), "price": Decimal(1)})[1] == {"rows": [{"cents": 5}], "price": 1}
    assert step(list[Payment]).keep(each for each in [row])[1] == [Payment(cents=5)]


class Handle:
    def __init__(self, number):
        self.number = number


Written = Annotated[Handle, PlainValidator(lambda given: given if type(given) is Handle else Handle(given))]
Written = Annotated[Written, PlainSerializer(lambda handle: handle.number)]


class Holder(BaseModel):
    handle: Written
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


def test_a_class_with_a_serializer_of_its_own_arrives():
    assert step(Written).keep(Handle(7))[1].number == 7
    assert step(Any).keep([Holder(handle=7)])[1][0].handle.number == 7
    assert argument(Holder, body_of(Holder(handle=7))).handle.number == 7
    assert step(Any).keep(re.compile("a+"))[1] == re.compile("a+")


def test_what_cannot_arrive_is_refused_by_name():
    value, circle = {"rows": [Box(Handle(SECRET))]}, []
    circle.append(circle)
    for write in (step(Any).write, items(dict).write, write_job_result):
        with pytest.raises(Fail, match=r'"rows\.0\.content"') as refusal:
            write(value)
        assert SECRET not in str(refusal.value)
    with pytest.raises(InvalidRequest) as invalid:
        body_of(value)
    assert invalid.value.field == "args.value.rows.0.content"
    with pytest.raises(Fail, match="holds itself"):
        step(Any).write(circle)
    with pytest.raises(Fail, match=r'return annotation.*"cents"'):
        step(Payment).write({"cents": "five"})
    with pytest.raises(InvalidRequest, match='"value"'):
        argument(str, body_of(b"\xff"))
    with pytest.raises(Fail, match="return annotation"):
        step(str).write(b"\xff")
    with pytest.raises(Fail, match="return annotation"):
        step(list[str]).write([SecretStr(SECRET)])


@pytest.mark.parametrize(("annotation", "value"), CONCEALED)
def test_what_status_would_show_holds_no_secret(annotation, value):
    with pytest.raises(Fail, match="shown in status"):
        items(annotation, public=True).write(value)


def test_an_item_that_does_not_fit_fails_only_when_it_is_read():
    for value in ({"cents": "five"}, {"cents": Decimal("1.5")}):
        text = items(Payment).write(value)
        with pytest.raises(Fail, match='"cents"'):
            items(Payment).read(text)


def test_a_jobs_result_loses_nothing_silently():
    value = {"quota": Quota(limit=float("inf")), "box": Box([float("nan")]), "account": Account(user_id=7)}
    assert json.loads(write_job_result(value)) == {
        "quota": {"limit": "Infinity"},
        "box": {"content": ["NaN"]},
        "account": {"userId": 7, "teamName": "", "city": ""},
    }
    assert json.loads(write_job_result([Price(cents=1), Login(user="a", password=SECRET)])) == [
        {"cents": 100, "text": "100 cents"},
        {"user": "a"},
    ]
    with pytest.raises(Fail, match=r'"0\.content" holds a secret'):
        write_job_result([Box(SecretStr(SECRET))])
    with pytest.raises(Fail, match='"ports" has keys'):
        write_job_result({"ports": {1: "up", "1": "down"}})


@pytest.mark.parametrize(
    ("annotation", "stored", "expected"),
    [
        (bytes, '"aGVsbG8="', b"hello"),
        (Any, '"aGVsbG8="', "aGVsbG8="),
        (float, "Infinity", float("inf")),
        (Approved | Declined, '{"reference":"r1"}', Approved("r1")),
        (dict[int, Decimal], '{"17":"1.10"}', {17: Decimal("1.10")}),
        (dict, '{"value":1,"$types":2}', {"value": 1, "$types": 2}),
    ],
)
def test_format_1_reads_as_it_did(annotation, stored, expected):
    assert picture(step(annotation).read(f"[{stored}]")) == picture(items(annotation).read(stored)) == picture(expected)


def test_a_result_outlives_a_deploy_that_moves_renames_or_extends_its_class():
    class Renamed(BaseModel):
        limit: float | None = None

    moved = make_dataclass("Declined", [("reference", str), ("reason", str, "unknown")])
    declined = step(Approved | Declined).write(Declined("r1")).replace("tests.values.samples", "gone")
    assert step(Approved | moved).read(declined) == moved("r1", "unknown")
    assert step(Renamed).read(step(Quota).write(Quota()).replace("Quota", "Gone")) == Renamed(limit=None)
    with pytest.raises(Fail, match="gone:Declined, which is not loaded"):
        step(Approved).read(declined)


def test_stored_data_imports_nothing_and_calls_no_other_class(tmp_path, monkeypatch):
    (tmp_path / "unloaded.py").write_text("class Box: ...")
    monkeypatch.syspath_prepend(tmp_path)
    made = tmp_path / "made"
    for kind in ("record", "enum", "secret", "subclass", "namedtuple", "pydantic"):
        for name in ("unloaded:Box", "logging:FileHandler"):
            with pytest.raises(Fail, match="cannot be read"):
                step(Any).read(json.dumps([{"$types": {"value": [kind, name]}, "value": str(made)}]))
    assert "unloaded" not in sys.modules
    assert not made.exists()


def test_an_argument_is_still_validated():
    with pytest.raises(InvalidRequest, match=r'"value\.cents"'):
        argument(Payment, body_of(Payment.model_construct(cents="five")))
    parsed = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]
    assert argument(parsed, body_of(NAIVE)) == NAIVE
    for types in ("7", '{"value":"uuid"}', '{"value":[]}', '{"value":["list",7]}'):
        with pytest.raises(InvalidRequest, match="Bad argument"):
            argument(Any, b'{"args":{"value":"x","$types":%b}}' % types.encode())


def test_a_class_that_only_the_sender_has_arrives_as_the_jobs_own():
    @dataclass
    class Bill:
        cents: int

    body = body_of(Payment(cents=5))
    assert argument(Bill, body) == argument(Bill, body.replace(b"tests.values", b"sender")) == Bill(5)


def test_a_json_number_reaches_a_decimal_whole_and_everything_else_as_a_float():
    class Order(BaseModel):
        model_config = ConfigDict(extra="allow")
        prices: list[Decimal]
        weight: float
        notes: Any

    body = b'{"args":{"value":{"prices":[1.000000000000000001,1.10,1e400],"weight":1.50,"notes":[1.50],"more":1.50}}}'
    expected = Order(prices=["1.000000000000000001", "1.10", "1e400"], weight=1.5, notes=[1.5], more=1.5)
    assert picture(argument(Order, body)) == picture(expected)
