import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from inturn.wire.cron import Cron
from tests.parsers.mutations import mutations

MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def firings(cron, moment, until):
    found = []
    while (moment := cron.after(moment)) <= until:
        found.append(moment)
    return found


# The next firings after Thursday 1 January 2026, 00:00 UTC.
FORMS = {
    "30 2 * * *": ["01-01 02:30", "01-02 02:30"],
    "@daily": ["01-02 00:00"],
    "@Hourly": ["01-01 01:00"],
    "@weekly": ["01-04 00:00"],
    "@monthly": ["02-01 00:00"],
    "*/2 * * * * *": ["01-01 00:00:02", "01-01 00:00:04"],
    "15,45 30 2 * * ?": ["01-01 02:30:15", "01-01 02:30:45", "01-02 02:30:15"],
    "0 0 6,7,8,18,19,20 ? * MON,WED,FRI": ["01-02 06:00", "01-02 07:00", "01-02 08:00", "01-02 18:00"],
    "0 0 12 1/1 * ? *": ["01-01 12:00", "01-02 12:00"],
    " 0\t9 ? * sat-Sun ": ["01-03 09:00", "01-04 09:00", "01-10 09:00"],
    "0 0 9 * * SAT-SUN": ["01-03 09:00", "01-04 09:00", "01-10 09:00"],
    "0 9 * * FRI-MON": ["01-02 09:00", "01-03 09:00", "01-04 09:00", "01-05 09:00", "01-09 09:00"],
    "0 9 * * 6-7": ["01-03 09:00", "01-04 09:00", "01-10 09:00"],
    "0 9 * * 0": ["01-04 09:00"],
    "0 9 * * 7": ["01-04 09:00"],
    "0 9 * march Monday, Tuesday": ["03-02 09:00", "03-03 09:00"],
    "0 22-2/2 * * *": ["01-01 02:00", "01-01 22:00", "01-02 00:00"],
    "0 0 1 NOV-FEB *": ["02-01 00:00", "11-01 00:00"],
    "0 0 L * *": ["01-31 00:00", "02-28 00:00"],
    "0 0 0 LW * ?": ["01-30 00:00", "02-27 00:00"],
    "0 0 9 15W * ?": ["01-15 09:00", "02-16 09:00", "03-16 09:00", "04-15 09:00"],
    "0 0 9 15w AUG ?": ["08-14 09:00"],
    "0 0 9 1W AUG ?": ["08-03 09:00"],
    "0 0 9 31W * ?": ["01-30 09:00", "03-31 09:00", "05-29 09:00"],
    "0 0 9 L-3 * ?": ["01-28 09:00", "02-25 09:00"],
    "0 0 9 L-3W * ?": ["01-28 09:00", "02-25 09:00", "03-27 09:00"],
    "0 9 2,L-1,L * *": ["01-02 09:00", "01-30 09:00", "01-31 09:00", "02-02 09:00"],
    "0 9 30,L-27 2 *": ["02-01 09:00"],
    "0 0 0 ? * FRIL": ["01-30 00:00"],
    "0 0 0 ? * MON#2": ["01-12 00:00", "02-09 00:00"],
    "0 0 3 * MON": ["01-03 00:00", "01-05 00:00"],
    "0 0 */2 * MON": ["01-05 00:00", "01-19 00:00"],
}


@pytest.mark.parametrize(("expression", "expected"), FORMS.items())
def test_each_form_fires_when_it_says(expression, expected):
    expected = [utc(f"2026-{text}") for text in expected]
    assert firings(Cron(expression), utc("2026-01-01"), expected[-1]) == expected


def test_a_firing_is_read_in_its_zone_and_given_in_utc():
    firing = Cron("0 6 * * *", "asia/shanghai").after(utc("2026-01-01 21:59:59.999999"))
    assert firing.isoformat() == "2026-01-01T22:00:00+00:00"


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("", "0 fields"),
        ("* * * *", "4 fields"),
        ("0 0 0 * * ? 2030", "year"),
        ("0 12 * * ? *", "start with the second"),
        ("@reboot", "@daily"),
        ("60 * * * *", '"60" is not a valid minute'),
        ("0 24 * * *", "valid hour"),
        *[(f"0 0 {day} * *", "valid day") for day in ("0W", "32W", "W", "L-31", "L-", "1-5W", "15W/2")],
        ("0 0 30W 2 *", "never fires"),
        ("0 0 L-29 2 *", "never fires"),
        ("0 0 * * MONN", "valid weekday"),
        ("*/0 * * * *", "step"),
        ("*/90 * * * *", "step"),
        *[(f"0 0 6 ? * {days}", "Quartz") for days in ("1", "2-6", "MON-5", "MON,3", "6L", "2#1", "*/2")],
        ("0 0 6 1-7 * MON", "both or either"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 0 31 APR,JUN ?", "never fires"),
        ("0 0 */31 * MON#2", "never fires"),
        ("1," * 600, "1000 characters"),
        (None, "is text"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(expression, cause):
    with pytest.raises(ValueError, match=cause):
        Cron(expression)


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("Europe/Pariss", 'Did you mean "Europe/Paris"'),
        ("new york", 'Did you mean "America/New_York"'),
        *[(zone, "IANA") for zone in ("GMT+8", "+08:00", "", "../zone", "x" * 10_000, None)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unknown_zone_gets_advice(zone, advice):
    with pytest.raises(ValueError, match=advice):
        Cron("@daily", zone)


def test_a_time_without_an_offset_is_refused():
    with pytest.raises(ValueError, match="no UTC offset"):
        Cron("@daily").after(datetime.fromisoformat("2026-01-01"))


@pytest.mark.parametrize("form", ["{} * * *", "0 {} * * ?"])
@pytest.mark.parametrize(
    ("zone", "minute_and_hour", "expected"),
    [
        ("America/New_York", "30 1", "2026-11-01 05:30"),
        ("America/New_York", "30 2", "2026-03-08 07:00"),
        ("Europe/Paris", "30 2", "2026-10-25 00:30"),
        ("Europe/Paris", "0,30 2,3", "2026-03-29 01:00,2026-03-29 01:30"),
        ("Australia/Lord_Howe", "45 1", "2026-04-04 14:45"),
        ("Australia/Lord_Howe", "15 2", "2026-10-03 15:30"),
        ("America/Santiago", "30 23", "2026-04-05 02:30"),
        ("America/Santiago", "0 0", "2026-09-06 04:00"),
        ("Antarctica/Troll", "30 1", "2026-10-24 23:30"),
    ],
)
def test_a_fixed_time_fires_once_when_clocks_change_wherever_it_starts(form, zone, minute_and_hour, expected):
    cron = Cron(form.format(minute_and_hour), zone)
    expected = [utc(text) for text in expected.split(",")]
    until = expected[0] + timedelta(hours=12)
    for minutes in range(-180, 180, 5):
        start = expected[0] + minutes * MINUTE
        ahead = [firing for firing in expected if firing > start]
        assert firings(cron, start, until) == ahead
        assert cron.latest(start, until) == (ahead[-1] if ahead else None)


@pytest.mark.parametrize("expression", ["*/15 * * * *", "0/15 0/1 * * *", "0 0,15,30,45 0-23 * * ?"])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/New_York", "2026-11-01"),
        ("America/New_York", "2026-03-08"),
        ("Australia/Lord_Howe", "2026-04-04"),
        ("Australia/Lord_Howe", "2026-10-03"),
    ],
)
def test_an_all_day_schedule_keeps_its_pace_when_clocks_change(expression, zone, day):
    expected = [utc(day) + 15 * n * MINUTE for n in range(1, 97)]
    assert firings(Cron(expression, zone), utc(day), expected[-1]) == expected


def test_seconds_fire_once_in_a_skipped_hour():
    found = firings(Cron("10,50 30 2 * * *", "Europe/Paris"), utc("2026-03-29"), utc("2026-03-30"))
    assert found == [utc("2026-03-29 01:00:10"), utc("2026-03-29 01:00:50")]


@pytest.mark.parametrize(
    ("expression", "after", "until", "expected"),
    [
        ("* * * * * *", "1980-01-01", "2026-06-01 10:00:07.9", "2026-06-01 10:00:07"),
        ("0 0 29 2 *", "2001-01-01", "2027-01-01", "2024-02-29"),
        ("@daily", "2026-01-01", "2026-01-02", "2026-01-02"),
        ("@daily", "2026-01-01", "2026-01-01 23:59:59.999", None),
        ("@daily", "2026-01-05", "2026-01-01", None),
    ],
)
def test_latest_gives_the_last_missed_firing(expression, after, until, expected):
    assert Cron(expression).latest(utc(after), utc(until)) == (expected and utc(expected))


def test_random_schedules_agree_with_watching_the_clock():
    rng = random.Random(1)
    changes = [
        ("Europe/Paris", "2026-03-28 12:00"),
        ("Europe/Paris", "2026-10-24 12:00"),
        ("Australia/Lord_Howe", "2026-04-04"),
        ("Australia/Lord_Howe", "2026-10-03"),
        ("America/Havana", "2026-10-31 12:00"),
        ("Pacific/Apia", "2011-12-29 20:00"),
    ]
    for zone, day in changes * 8:
        minutes = rng.sample(range(60), 3)
        hours = rng.choice([range(24), rng.sample([23, 0, 1, 2, 3], 3)])
        cron = Cron(f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *", zone)
        start, expected = utc(day), []
        reached = start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        for n in range(1, 1441):
            wall = (start + n * MINUTE).astimezone(ZoneInfo(zone)).replace(tzinfo=None)
            newly_passed = [wall - back * MINUTE for back in range((wall - reached) // MINUTE)]
            seen = [wall] if len(hours) == 24 else newly_passed
            if any(time.minute in minutes and time.hour in hours for time in seen):
                expected.append(start + n * MINUTE)
            reached = max(reached, wall)
        assert firings(cron, start, start + 1440 * MINUTE) == expected, cron
        assert cron.latest(start, expected[-1] - MINUTE / 2) == expected[-2], cron


def test_a_damaged_expression_fires_or_is_refused_by_name():
    start, accepted = utc("2026-10-25 01:10"), 0
    for text in mutations(list(FORMS), 4000):
        try:
            cron = Cron(text, "Europe/Paris")
        except ValueError as error:
            assert "cron expression" in str(error), text
        else:
            assert cron.after(start) > start, text
            accepted += 1
    assert 100 < accepted < 3900
