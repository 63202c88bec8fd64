"""Durations, times and rates as people and other languages write them.

Inside inturn both durations and times are whole milliseconds. Reading rounds up, so nothing is early.
Whatever cannot be read with certainty raises ValueError, with the cause and the fix.
"""

from __future__ import annotations

import math
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

Duration = timedelta | float | int | str
Moment = datetime | str

# Longer text is refused unread, which bounds the work of every pattern below.
MAX_TEXT = 128

_SECOND = 1000
_MINUTE = 60 * _SECOND
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY
MAX_MILLIS = 3653 * _DAY  # any ten calendar years

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST_INSTANT = -62_135_596_800_000  # years 1 to 9999, which datetime can hold
_LAST_INSTANT = 253_402_300_799_999

DURATION_HINT = 'Write it like "90s", "1h30m", "250ms" or "PT2M", or as a number of seconds.'
_TIME_HINT = 'Write it like "2030-01-31T09:00:00+01:00", or end it in "Z" for UTC.'
_RATE_HINT = 'Write it like "500/s", "30/m" or "100/10s", or as a number per second.'

_UNIT_NAMES: dict[Fraction | int, str] = {
    Fraction(1, 10**6): "ns nanosecond nanoseconds",
    Fraction(1, 1000): "us \u00b5s \u03bcs microsecond microseconds",
    1: "ms msec msecs milli millis millisecond milliseconds",
    _SECOND: "s sec secs second seconds",
    _MINUTE: "m min mins minute minutes",
    _HOUR: "h hr hrs hour hours",
    _DAY: "d day days",
    _WEEK: "w wk wks week weeks",
}
_UNITS = {name: Fraction(size) for size, names in _UNIT_NAMES.items() for name in names.split()}
_CALENDAR_UNITS = {"mo", "mon", "mos", "mth", "month", "months", "y", "yr", "yrs", "year", "years"}

# A comma before exactly three digits may group thousands, so it is not taken as a decimal mark.
_AMOUNT = r"(?:[0-9]+(?:\.[0-9]*|,(?![0-9]{3}(?![0-9]))[0-9]+)?|\.[0-9]+)"
_NUMBER = re.compile(rf"\+?{_AMOUNT}(?:[eE][+-]?[0-9]{{1,3}})?")
_TERM = re.compile(rf"({_AMOUNT}) ?([^\W\d_]+)(?:,? (?:and )?(?=.))?", re.IGNORECASE)
_CLOCK = re.compile(r"(?:([0-9]+)\.)?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_ISO_DURATION = re.compile(
    "P(?=.)(?:{0}Y)?(?:{0}M)?(?:{0}W)?(?:{0}D)?(?:T(?=.)(?:{0}H)?(?:{0}M)?(?:{0}S)?)?".format(
        "([0-9]+(?:[.,][0-9]+)?)"
    ),
    re.IGNORECASE | re.ASCII,
)

# `datetime.fromisoformat` reads these exactly. It would drop further digits, and take hour 24.
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:[0-5]\d)", re.ASCII)
# The other forms are read here, as dateutil takes "UTC+8" for -08:00, guesses at "01/02", and refuses Go's and Java's.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME_OF_DAY = (
    r"(?:(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[AP]M))?(?P<zone>.*))?"
)
_TIME_FORMS = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)" + _TIME_OF_DAY,
        _WEEKDAY + r"(?P<day>\d\d?)[ -](?P<month>[a-z]{3,9})[ -](?P<year>\d{4})" + _TIME_OF_DAY,
        _WEEKDAY + r"(?P<month>[a-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})" + _TIME_OF_DAY,
        r"(?P<left>\d\d?)[-/.](?P<right>\d\d?)[-/.](?P<year>\d{4}|\d\d)" + _TIME_OF_DAY,
        # ISO 8601 without separators, and Java's Date.toString().
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)T(?P<hour>\d\d)(?P<minute>\d\d)"
        r"(?:(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?P<zone>.*)",
        _WEEKDAY + r"(?P<month>[a-z]{3}) (?P<day>\d\d?) (?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)"
        r"(?P<zone> \S+) (?P<year>\d{4})",
    )
]
_ZONE = re.compile(
    r" ?(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d|\d(?!\d))"
    r"(?::?(?P<minutes>[0-5]\d)(?::?(?P<seconds>[0-5]\d))?)?)"
    # What Java, JavaScript and Go add after the offset only names it.
    r"(?:(?:\[[^\[\]]+\])+| \([^()]+\)|(?: (?:[A-Z]{3,5}|[+-]\d{2,4}))?(?: m=[+-][\d.]+)?)",
    re.IGNORECASE | re.ASCII,
)


def wall_clock() -> int:
    """The time now in epoch milliseconds, rounded down."""
    return time.time_ns() // 1_000_000


def to_millis(duration: Duration) -> int:
    """A duration from zero to ten years in milliseconds, rounded up. A bare number is seconds."""
    if isinstance(duration, str):
        return _text_millis(_tidy(duration, "duration"))
    return math.ceil(_exact_millis(duration))


def to_seconds(duration: Duration) -> float:
    """Like `to_millis`, in seconds."""
    return to_millis(duration) / _SECOND


def to_instant(moment: Moment) -> int:
    """A time with a UTC offset in epoch milliseconds, rounded up."""
    if isinstance(moment, str):
        instant = _text_instant(_tidy(moment, "time"))
    elif not isinstance(moment, datetime):
        raise ValueError(f"A time is a datetime or text, not {type(moment).__name__}. {_TIME_HINT}")
    elif moment.utcoffset() is None:
        raise ValueError(f'The time "{moment}" has no UTC offset. Give it a tzinfo, such as datetime.UTC.')
    else:
        instant = _rounded_up(moment)
    if not _FIRST_INSTANT <= instant <= _LAST_INSTANT:
        raise ValueError(f'The time "{moment}" is outside the years 1 to 9999. {_TIME_HINT}')
    return instant


def to_deadline(value: Moment | Duration, start: int) -> int:
    """A time, or a duration counted from the instant `start`, in epoch milliseconds."""
    if isinstance(value, datetime):
        return to_instant(value)
    if isinstance(value, str) and _time_fields(_tidy(value, "time or duration")):
        return to_instant(value)
    return start + to_millis(value)


class Window(NamedTuple):
    """A rate: at most this many in any stretch of this length."""

    most: int
    millis: int


def to_rate(rate: str | float) -> float:
    """A positive rate, per second."""
    count, millis = _count_and_period(rate)
    return float(count * _SECOND / millis)


def to_window(rate: str | float) -> Window:
    """The rate as it was written, but with a whole count and a period of about a second or more."""
    count, millis = _count_and_period(rate)
    periods = math.ceil(_SECOND / millis)
    most = max(1, int(count * periods))
    return Window(most, math.ceil(most * millis / count))


def _count_and_period(rate: str | float) -> tuple[Fraction, Fraction]:
    millis = Fraction(_SECOND)
    if isinstance(rate, str):
        text = _tidy(rate, "rate")
        amount, *period = re.split(" ?/ ?| per ", text, maxsplit=1, flags=re.IGNORECASE)
        if not _NUMBER.fullmatch(amount.removeprefix("-")):
            raise ValueError(f'"{text}" is not a rate. {_RATE_HINT}')
        count, millis = _amount(amount), Fraction(_period(period[0], text)) if period else millis
    else:
        count = _exact_number(rate, "rate", _RATE_HINT)
    if count <= 0:
        raise ValueError(f"A rate must be above zero. {_RATE_HINT}")
    if not Fraction(_SECOND, MAX_MILLIS) <= count * _SECOND / millis <= 10**12:
        raise ValueError(f"A rate must be between one in 10 years and 10^12 a second. {_RATE_HINT}")
    return count, millis


def from_instant(ms: int) -> datetime:
    """Epoch milliseconds as a datetime in UTC."""
    if not _FIRST_INSTANT <= ms <= _LAST_INSTANT:
        raise ValueError("The instant is outside the years 1 to 9999. Give it in epoch milliseconds.")
    return _EPOCH + timedelta(milliseconds=ms)


def format_instant(ms: int) -> str:
    """Epoch milliseconds in RFC 3339, such as "2030-01-31T08:00:00.000Z"."""
    return f"{_format_second(ms // _SECOND)}.{ms % _SECOND:03d}Z"


def format_duration(ms: int) -> str:
    """Milliseconds as short text that `to_millis` reads back, such as "1h30m" or "250ms"."""
    if ms < 0:
        return "-" + format_duration(-ms)
    text = ""
    for unit, size in (("d", _DAY), ("h", _HOUR), ("m", _MINUTE), ("s", _SECOND), ("ms", 1)):
        count, ms = divmod(ms, size)
        if count:
            text += f"{count}{unit}"
    return text or "0s"


@lru_cache(maxsize=256)
def _format_second(second: int) -> str:
    return from_instant(second * _SECOND).isoformat()[:19]


def _tidy(text: str, what: str) -> str:
    if len(text) > MAX_TEXT:
        raise ValueError(f"A {what} is at most {MAX_TEXT} characters, and this has {len(text)}. Shorten it.")
    return " ".join(text.split())


def _amount(text: str) -> Fraction:
    return Fraction(text.replace(",", "."))


def _exact_number(number: object, what: str, hint: str) -> Fraction:
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f"A {what} cannot be of type {type(number).__name__}. {hint}")
    if isinstance(number, int):
        return Fraction(number)
    if not math.isfinite(number):
        raise ValueError(f"A {what} must be finite, not {number}. {hint}")
    # Through its shortest spelling, or 0.1 s would round up to 101 ms.
    return Fraction(repr(float(number)))


@lru_cache(maxsize=1024)
def _text_millis(text: str) -> int:
    return math.ceil(_exact_millis(text))


def _exact_millis(duration: Duration) -> Fraction:
    if isinstance(duration, str):
        millis = -_read_duration(duration[1:]) if duration.startswith("-") else _read_duration(duration)
    elif isinstance(duration, timedelta):
        millis = Fraction(duration // _MICROSECOND, 1000)
    else:
        millis = _exact_number(duration, "duration", DURATION_HINT) * _SECOND
    if millis < 0:
        raise ValueError("A duration cannot be negative. Use 0 for no wait.")
    if millis > MAX_MILLIS:
        raise ValueError("A duration is at most 10 years. Check the unit: a bare number counts seconds.")
    return millis


def _read_duration(text: str) -> Fraction:
    if _NUMBER.fullmatch(text):
        return _amount(text) * _SECOND
    if match := _ISO_DURATION.fullmatch(text):
        years, months, *amounts = (_amount(part) for part in match.groups("0"))
        if years or months:
            raise _calendar_error(text)
        return _total(amounts)
    if match := _CLOCK.fullmatch(text):
        return _total([_amount(part) for part in match.groups("0")])
    if re.fullmatch("[0-9]+:[0-9]+", text):
        raise ValueError(f'"{text}" could be hours:minutes or minutes:seconds. Name the units: "1h30m".')
    if _time_fields(text):
        raise ValueError(f'"{text}" is a time, not a duration. {DURATION_HINT}')
    return _read_terms(text)


def _total(amounts: list[Fraction]) -> Fraction:
    """Add up amounts of ever smaller units, of which the last is seconds."""
    sizes = (_WEEK, _DAY, _HOUR, _MINUTE, _SECOND)[-len(amounts) :]
    return sum((amount * size for amount, size in zip(amounts, sizes, strict=True)), Fraction())


def _read_terms(text: str) -> Fraction:
    total, position = Fraction(), 0
    previous: Fraction | None = None
    while match := _TERM.match(text, position):
        amount, unit = match.groups()
        size = _UNITS.get(unit.lower())
        if unit == "M" and previous is None:
            raise ValueError(f'"M" in "{text}" could be minutes or months. Write "m" for minutes.')
        if unit.lower() in _CALENDAR_UNITS:
            raise _calendar_error(text)
        if size is None:
            raise ValueError(f'"{text}" has the unknown unit "{unit}". Use ms, s, m, h, d or w.')
        if previous is not None and size >= previous:
            raise ValueError(f'The units of "{text}" repeat or are out of order. Put the largest first.')
        total, position, previous = total + _amount(amount) * size, match.end(), size
        if position == len(text):
            return total
    raise ValueError(f'"{text}" is not a duration. {DURATION_HINT}')


def _calendar_error(text: str) -> ValueError:
    return ValueError(f'"{text}" counts months or years, whose length varies. Use days ("30d"), or "2m" for minutes.')


def _period(text: str, rate: str) -> Fraction:
    try:
        period = _exact_millis("1" + text if text.isalpha() else text)
    except ValueError as error:
        raise ValueError(f'The rate "{rate}" has a bad period: {error}') from None
    if not period:
        raise ValueError(f'The rate "{rate}" has a period of zero. {_RATE_HINT}')
    return period


def _rounded_up(moment: datetime) -> int:
    return -((_EPOCH - moment) // _MICROSECOND // 1000)


def _time_fields(text: str) -> dict[str, str] | None:
    for form in _TIME_FORMS:
        if match := form.fullmatch(text):
            return match.groupdict("")
    return None


def _text_instant(text: str) -> int:
    if _RFC_3339.fullmatch(text):
        # The code below names what is wrong with one that does not exist.
        with suppress(ValueError):
            return _rounded_up(datetime.fromisoformat(text))
    fields = _time_fields(text)
    if fields is None:
        raise ValueError(f'"{text}" is not a date and time with a UTC offset. {_TIME_HINT}')
    year, month, day = _read_date(fields, text)
    offset = _read_offset(fields["zone"], text)
    hour, half = int(fields["hour"]), fields.get("half", "").upper()
    if half:
        if not 1 <= hour <= 12:
            raise ValueError(f'"{text}" has hour {hour} with {half}. {_TIME_HINT}')
        hour = hour % 12 + (12 if half == "PM" else 0)
    minute, second = int(fields["minute"]), int(fields["second"] or 0)
    try:
        whole = datetime(year, month, day, hour, minute, second, tzinfo=offset)
    except ValueError as error:
        raise ValueError(f'The time "{text}" does not exist: {error}. {_TIME_HINT}') from None
    digits = fields.get("fraction", "").ljust(3, "0")
    return (whole - _EPOCH) // _MICROSECOND // 1000 + int(digits[:3]) + bool(digits[3:].strip("0"))


def _read_date(fields: dict[str, str], text: str) -> tuple[int, int, int]:
    if len(fields["year"]) == 2:
        raise ValueError(f'"{text}" has a two-digit year, so its order is unclear. {_TIME_HINT}')
    year = int(fields["year"])
    if "left" in fields:
        month, day = sorted((int(fields["left"]), int(fields["right"])))
        if month != day and day <= 12:
            raise ValueError(f'"{text}" could be day/month or month/day. {_TIME_HINT}')
        return year, month, day
    name = fields["month"].lower()
    if not name.isdigit() and name not in _MONTH_NUMBERS:
        raise ValueError(f'"{text}" has the unknown month "{fields["month"]}". {_TIME_HINT}')
    return year, _MONTH_NUMBERS.get(name) or int(name), int(fields["day"])


def _read_offset(zone: str, text: str) -> timezone:
    if not zone:
        raise ValueError(f'The time "{text}" has no UTC offset. {_TIME_HINT}')
    match = _ZONE.fullmatch(zone)
    if not match or int(match["hours"] or 0) > 23:
        raise ValueError(f'"{zone.strip()}" in "{text}" is not a UTC offset. {_TIME_HINT}')
    sign, hours, minutes, seconds = match.groups("0")
    offset = timedelta(hours=int(hours), minutes=int(minutes), seconds=int(seconds))
    return timezone(-offset if sign == "-" else offset)
