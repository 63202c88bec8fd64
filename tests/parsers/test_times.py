import random
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from inturn.wire import times
from tests.parsers.mutations import mutations

NINE = 1_896_080_400_000  # 2030-01-31T09:00:00Z

DURATIONS = {
    0: [0, "0", "0s", "PT0S", timedelta(0)],
    1: [1e-9, "1ns", "999\u00b5s", "PT0.0000001S", timedelta(microseconds=1)],
    100: [0.1, ".1", "0,1s", "1e-1"],
    250: ["250ms", "250MS", " 250 Milliseconds "],
    120_000: [120, "120", "2m", "2 minutes", "2 MIN", "PT2M", "pt2m", "2\u00a0min", timedelta(minutes=2)],
    3_600_000: ["1h0m0s", "1 Hour"],
    5_400_000: ["1h30m", "1h 30m", "1H30M", "1.5h", "1 hour and 30 minutes", "1h, 30m", "PT1,5H", "01:30:00"],
    93_600_000: ["P1DT2H", "1d2h", "1.02:00:00", "P0Y0M1DT2H0M0S"],
    604_800_000: ["P1W", "1w", "7d"],
}
INSTANTS = {
    NINE: [
        "2030-01-31T09:00:00Z",
        "2030-01-31t09:00z",
        "2030-01-31 17:00:00+0800",
        "2030-01-31T03:30:00-05:30",
        "2030-01-31T10:00+01:00[Europe/Paris]",
        "2030-01-31T09:00:00.0000000+00:00",
        "2030-01-31 17:00:00 +0800 CST m=+0.000012",
        "2030-01-31 10:00:00+01",
        "20300131T090000Z",
        "Thu, 31 Jan 2030 09:00:00 GMT",
        "Thu Jan 31 2030 10:00:00 GMT+0100 (Central European Standard Time)",
        "Thu Jan 31 09:00:00 UTC 2030",
        "1/31/2030 12:00:00 AM -09:00",
        "31.01.2030 10:00 +01:00",
        "January 31, 2030 5:00 PM UTC+8",
        datetime(2030, 1, 31, 10, tzinfo=timezone(timedelta(hours=1))),
    ],
    NINE + 1: ["2030-01-31T09:00:00.000000001Z", datetime(2030, 1, 31, 9, 0, 0, 1, tzinfo=UTC)],
    NINE + 500: ["2030-01-31T09:00:00.5Z", "2030-01-31T09:00:00,500000Z"],
}
RATES = {
    500: ["500/s", "500", 500, "500 per second", "500 / SEC"],
    0.5: ["30/m", "30/min", 0.5],
    10: ["100/10s", "1/100ms"],
    1000 / 3600: ["1000/hour", "1000/PT1H"],
}


def cases(table):
    return [(spelling, value) for value, spellings in table.items() for spelling in spellings]


@pytest.mark.parametrize(("duration", "millis"), cases(DURATIONS))
def test_a_duration_is_read_and_rounded_up(duration, millis):
    assert times.to_millis(duration) == millis
    assert times.to_seconds(duration) == millis / 1000
    assert times.to_deadline(duration, NINE) == NINE + millis


@pytest.mark.parametrize(("moment", "instant"), cases(INSTANTS))
def test_a_time_is_read_and_rounded_up(moment, instant):
    assert times.to_instant(moment) == instant
    assert times.to_deadline(moment, 5) == instant


@pytest.mark.parametrize(("rate", "per_second"), cases(RATES))
def test_a_rate_is_read_per_second(rate, per_second):
    assert times.to_rate(rate) == per_second


@pytest.mark.parametrize(
    ("duration", "cause"),
    cases(
        {
            "minutes or months": ["2M", "2 M"],
            "months or years": ["P1M", "P1Y", "3 months", "1y"],
            "negative": [-1, "-1", "-5s", "-PT1S", timedelta(microseconds=-1)],
            "finite": [float("nan"), float("inf")],
            "type": [True, None, b"1s", [1]],
            "10 years": ["3654d", 1_896_080_400, 10**400, "1e999", timedelta.max],
            "not a duration": ["", "nan", "P", "PT", "1h30", "1,500s", "1h,", "1h-5m", "--1"],
            "unknown unit": ["5 fortnights"],
            "largest first": ["30m1h", "1s1s"],
            "hours:minutes": ["1:30"],
            "is a time": ["2030-01-31T09:00:00Z"],
            "128 characters": ["1" * 129],
        }
    ),
)
def test_a_bad_duration_is_refused_with_its_cause(duration, cause):
    with pytest.raises(ValueError, match=cause):
        times.to_millis(duration)


@pytest.mark.parametrize(
    ("moment", "cause"),
    cases(
        {
            "no UTC offset": [
                "2030-01-31",
                "2030-01-31T09:00:00",
                "31/01/2030 09:00",
                datetime.fromisoformat("2030-01-31T09:00"),
            ],
            "not a UTC offset": [
                "2030-01-31 09:00 CST",
                "2030-01-31T09:00[Europe/Paris]",
                "2030-01-31T09:00+25",
            ],
            "day/month or month/day": ["01/02/2030 09:00", "1.2.2030 09:00 +01:00"],
            "two-digit year": ["31/01/30 09:00Z"],
            "does not exist": ["2030-02-30T09:00Z", "2030-01-31T25:00Z"],
            "years 1 to 9999": ["9999-12-31T23:59:59-01:00"],
        }
    ),
)
def test_a_bad_time_is_refused_with_its_cause_also_as_a_deadline(moment, cause):
    with pytest.raises(ValueError, match=cause):
        times.to_instant(moment)
    with pytest.raises(ValueError, match=cause):
        times.to_deadline(moment, 0)


@pytest.mark.parametrize("number", [NINE, "47514.375", None])
def test_a_number_is_not_taken_for_a_time(number):
    with pytest.raises(ValueError, match="Write it like"):
        times.to_instant(number)


@pytest.mark.parametrize("rate", [0, -1, "0/s", "-5/s", "5/0s", "5/", "/s", "5/M", "fast", "1,000/s", True, "1e999"])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(ValueError, match="rate"):
        times.to_rate(rate)


def test_formats_are_short_and_standard():
    assert times.format_instant(NINE + 7) == "2030-01-31T09:00:00.007Z"
    assert times.from_instant(NINE + 7) == datetime(2030, 1, 31, 9, 0, 0, 7000, tzinfo=UTC)
    assert [times.format_duration(ms) for ms in (0, 250, 5_400_000, -2000)] == ["0s", "250ms", "1h30m", "-2s"]


def test_what_is_formatted_reads_back_the_same():
    rng = random.Random(1)
    for _ in range(1000):
        millis, instant = rng.randint(0, times.MAX_MILLIS), rng.randint(-(10**13), 10**14)
        assert times.to_millis(times.format_duration(millis)) == millis
        assert times.to_millis(millis / 1000) == millis
        assert times.to_instant(times.format_instant(instant)) == instant
        assert times.to_instant(times.from_instant(instant)) == instant


def test_the_wall_clock_rounds_down(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 5_999_999)
    assert times.wall_clock() == 5


@pytest.mark.parametrize(
    ("read", "table", "is_sound"),
    [
        (times.to_millis, DURATIONS, lambda ms: 0 <= ms <= times.MAX_MILLIS),
        (times.to_instant, INSTANTS, lambda ms: times.to_instant(times.format_instant(ms)) == ms),
        (times.to_rate, RATES, lambda rate: 0 < rate < float("inf")),
    ],
)
def test_damaged_text_gives_a_sound_value_or_advice(read, table, is_sound):
    accepted = 0
    for text in mutations([text for text, _ in cases(table) if isinstance(text, str)], 5000):
        try:
            value = read(text)
        except ValueError as error:
            assert ". " in str(error), text
        else:
            assert is_sound(value), text
            accepted += 1
    assert 100 < accepted < 4900
