"""Sound messages with one or two things wrong in them, as a publisher with a bug might send."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from inturn.machine.events import DELAYED_HEADER
from inturn.wire import dead
from inturn.wire.envelope import KIND_HEADER, TRACE_HEADER, WAITER_HEADER, Message, Outgoing, Properties
from inturn.wire.internal import INTERNAL_HEADERS, Acquire, Permit, Probe, Report, Wake, write_internal
from inturn.wire.permits import Ask, Asks, Explain, Grants, Holder, Need, Recall
from inturn_topology import KEY_HEADER

NUMBERS = (0, -1, 1, 0.5, 2**31, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**400, 1e308, 5e-324, 10**15)
NUMBERS += (float("inf"), float("nan"))
TEXTS = ("", "x", "\0", "\ud800", "\N{SNOWMAN}", "k" * 300, "null", "{", "[1]", "9" * 5000, "9999-12-31T23:59:59-23:59")
JSON_VALUES = (*NUMBERS, *TEXTS, None, True, [], {}, [[]], {"a": {}}, ["a", 1, None], json.loads("[" * 150 + "]" * 150))
# What an AMQP table can hold, once decoded: no lone surrogate, and no integer beyond 64 bits.
HEADER_VALUES = (
    *(text for text in TEXTS if text != "\ud800"),
    *(0, -1, 2**63 - 1, 1.5, float("inf"), float("nan"), None, True, b"\xff", bytearray(b"x"), Decimal("1.5")),
    *(datetime(2030, 1, 1, tzinfo=UTC), [], [1], {}, {"a": b"1"}),
    *("internal", "delayed", "signal", "callback", '["a","j1","x"]', '["a",1e999,{}]', '{"a#1":["done",1,1e999]}'),
    *('{"a#1":["done",99999999999999999999,1]}', '{"a#1":["done",1,5]}', '{"a#1":["retrying",1,null]}'),
    *('{"a#1":["done",9000000000000000000,"1"]}', '{"a#1":["done",1,' + "[" * 190 + "]" * 190 + "]}"),
)
HEADERS = (
    KIND_HEADER,
    KEY_HEADER,
    WAITER_HEADER,
    TRACE_HEADER,
    DELAYED_HEADER,
    dead.STEPS,
    dead.GENERATION,
    "id",
    "name",
)
FIELDS = ("job", "id", "key", "args", "delay", "at", "expires", "urgent", "op", "timeout", "value", "after", "body")


def spoiled_json(text, rng):
    value = json.loads(text)
    parent, child = None, value
    while isinstance(child, dict | list) and child and (parent is None or rng.random() < 0.8):
        parent, place = child, rng.choice(list(child) if isinstance(child, dict) else range(len(child)))
        child = parent[place]
    if parent is None:
        return json.dumps(rng.choice(JSON_VALUES))
    if isinstance(parent, dict) and rng.random() < 0.2:
        place = rng.choice(FIELDS)
    same_type = NUMBERS if isinstance(child, int | float) else TEXTS if isinstance(child, str) else JSON_VALUES
    parent[place] = rng.choice(rng.choice((same_type, same_type, JSON_VALUES)))
    return json.dumps(value)


def spoiled_bytes(body, rng):
    at = rng.randrange(len(body) + 1)
    return body[:at] + rng.choice(
        (b"", rng.randbytes(1) + body[at + 1 :], b"\xed\xa0\x80" + body[at:], b"\n" + body[at:])
    )


def spoiled(message, rng):
    key, body, properties = message.key, message.body, message.properties
    headers = dict(properties.headers)
    match rng.randrange(10):
        case 0:
            body = spoiled_bytes(body, rng)
        case 1 | 2:
            headers[rng.choice(HEADERS)] = rng.choice(HEADER_VALUES)
        case 3:
            name = rng.choice(("content_type", "correlation_id", "reply_to", "message_id"))
            properties = properties._replace(**{name: rng.choice(("", "\0", "r" * 255, "\N{SNOWMAN}"))})
            properties = properties._replace(timestamp=rng.choice((None, 1, 2**32, 2**37)))
            key = rng.choice((key, "", "/", "k" * 255))
        case 4 if isinstance(headers.get(DELAYED_HEADER), str):
            with suppress(ValueError):
                headers[DELAYED_HEADER] = spoiled_json(headers[DELAYED_HEADER], rng)
        case _:
            with suppress(ValueError):
                body = spoiled_json(body, rng).encode()
    return Message("", key, body, properties._replace(headers=headers))


def internal(driver):
    """A worker's message that the driver does not send by itself."""
    pick = driver.random.choice
    key, fence = pick([(key, active.fence) for key, active in driver.state.lanes.active.items()] or [("a", 1)])
    send = Outgoing.of(pick(("jobs", "delay", "reply")), "a", b"{}", 8, headers={"a": "b"}, message_id="1")
    need, holder = Need("inturn.job.limited", "", 1, pick((0, 900))), Holder(f"{fence}.0", key, "j1", pick((0, 1)))
    ask = Ask(holder.token, key, "j1", "limited", None, 2, (need,))
    messages = (
        Report(fence, len(driver.journal) * 100, sends=[send]),
        Acquire("limited", f"{fence}:a", "a", 2, 1.5),
        Permit(pick(("grant", "release")), "limited", "1:a"),
        Asks([(need, 5)], [ask], ["limited"], [ask._replace(token="2")], [holder], [ask.token], ["2"], [holder]),
        Grants([holder]),
        Recall("limited"),
        Explain('{"reason":"why"}', "why", (need,), "replies", "1"),
        Wake(fence),
        Probe(fence, pick(("jobs", "control"))),
    )
    return Message("", key, write_internal(pick(messages)), Properties(headers=INTERNAL_HEADERS))
