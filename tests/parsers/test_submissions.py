import orjson

from inturn.machine.events import Submit, read_event
from inturn.wire.envelope import Delivery, Properties
from inturn.wire.submission import read_plain
from tests.parsers.mutations import mutations

NOW = 1_800_000_000_000
SAMPLES = [
    '{"job":"flash","id":"a1"}',
    '{"job":"flash","id":"a1","args":{"version":"2.10","parts":[1,2.5e3,null]}}',
    '{"id":"\\u00e9","args":{},"job":"flash","delay":5}',
    '{"job":"flash","id":"a1","at":"2027-02-01T09:00:00.250Z"}',
    '{"job":"flash","id":"a1","at":"0001-01-01T00:00:00Z"}',
    '{"op":"status","id":"a1"}',
    '{"job":"flash","id":"a1","args":{"deep":' + "[" * 62 + "]" * 62 + "}}",
]


def test_the_short_way_of_reading_a_job_agrees_with_the_long_one():
    plain = 0
    for text in mutations(SAMPLES, 20_000):
        body = text.encode(errors="surrogatepass")
        if job := read_plain(body, NOW + 1):
            plain += 1
            # Any header sends a message the long way.
            delivery = Delivery(1, False, "key", body, Properties(headers={"any": 1}))
            assert read_event(delivery, NOW) == Submit("key", job), text
    assert plain > 1_000


def test_nesting_and_size_are_limited_on_the_short_way_too():
    assert read_plain(SAMPLES[-1].encode(), NOW)
    assert not read_plain(SAMPLES[-1].replace("[]", "[[]]").encode(), NOW)
    assert not read_plain(orjson.dumps({"job": "flash", "id": "a1", "args": {"image": "x" * 2**20}}), NOW)
