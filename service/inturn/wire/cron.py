"""When a cron expression fires.

cronsim picks the minutes on a wall clock that has no zone. This module adds the seconds and places each
minute in the zone, by two rules for the days when clocks change:

- An expression that picks its hours fires once for each time on the clock: in the first pass of a repeated
  hour, and at the end of a skipped one.
- An expression that covers all 24 hours keeps its pace, so it fires in both passes and makes nothing up.

The rule follows from the hours covered, so `*`, `0/1` and `0-23` behave alike.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from calendar import monthrange
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

MAX_EXPRESSION = 1000  # characters; enough to list every value of every field

_SECOND = timedelta(seconds=1)
_MINUTE = timedelta(minutes=1)
# cronsim looks 50 years ahead, and any pattern of dates and weekdays recurs within 40.
_PROBE = datetime(2000, 1, 1, tzinfo=UTC)

_MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * SUN",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_WEEKDAY_NAMES = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_MONTH_NAMES = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_RANGE = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_WEEKDAY_OF_MONTH = re.compile(r"(\w+?)(L|#[1-5])", re.ASCII)
_COUNTED_DAY = re.compile(r"(?:L-(?P<back>\d+)|(?P<day>\d+)(?=W))(?P<weekday>W)?", re.ASCII)


class Cron:
    """A cron expression in a named time zone. A bad one raises ValueError here, not when it is due.

    It takes five fields, `@daily` and its kin, or Spring's and Quartz's six, which start with the second.
    """

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        if not isinstance(expression, str) or len(expression) > MAX_EXPRESSION:
            raise ValueError(f'A cron expression is text of at most {MAX_EXPRESSION} characters, such as "30 2 * * *".')
        self._zone = _find_zone(timezone)
        self.expression = " ".join(expression.split())
        self.timezone = self._zone.key
        try:
            second, minute, hour, day, month, weekday = _split(self.expression.upper())
            self._seconds = sorted(_SECONDS.values(second))
            self._keeps_pace = len(_HOURS.values(hour)) == 24
            self._counted_days = [_CountedDay.read(term) for term in day.split(",") if _COUNTED_DAY.fullmatch(term)]
            self._minutes = " ".join(
                field.spell(text) for field, text in zip(_FIELDS, (minute, hour, day, month, weekday), strict=True)
            )
            next(_WallClock(self._minutes, _PROBE, self._counted_days))
        except (CronSimError, StopIteration):
            raise ValueError(
                f'The cron expression "{self.expression}" never fires: no date has that day, month and '
                'weekday. Change one of them; "L" is the last day of a month.'
            ) from None
        except ValueError as error:
            raise ValueError(f'Bad cron expression "{self.expression}": {error}') from None

    def __repr__(self) -> str:
        return f"Cron({self.expression!r}, {self.timezone!r})"

    def after(self, moment: datetime) -> datetime:
        """The first firing strictly after `moment`, in UTC."""
        try:
            moment = _in_utc(moment)
            minute = self._minute_after(moment - _MINUTE)
            passed = bisect_right(self._seconds, (moment - minute).total_seconds())
            if passed == len(self._seconds):
                minute, passed = self._minute_after(minute), 0
            return minute + self._seconds[passed] * _SECOND
        except OverflowError:
            raise ValueError(f"{moment} is at the edge of the calendar. Use a time nearer today.") from None

    def latest(self, after: datetime, until: datetime) -> datetime | None:
        """The last firing later than `after` and no later than `until`, in UTC, or None."""
        until = _in_utc(until)
        firing = self.after(after)
        if firing > until:
            return None
        # Usually only one is due, and a worker that is behind should not spend longer on it.
        if self.after(firing) > until:
            return firing
        # Firings fall on whole seconds, so halving finds the first second that none follows in time.
        seconds = range((until - firing) // _SECOND + 1)
        last = bisect_left(seconds, True, key=lambda n: self.after(firing + n * _SECOND) > until)
        return firing + last * _SECOND

    def _minute_after(self, moment: datetime) -> datetime:
        local = moment.astimezone(self._zone)
        # In a repeated hour, an earlier time on the clock may still lie ahead.
        first_pass, second_pass = self._passes(local)
        found: list[datetime] = []
        for wall in _WallClock(
            self._minutes, local.replace(tzinfo=None) - (second_pass - first_pass), self._counted_days
        ):
            instants = self._place(wall)
            found += [instant for instant in instants if instant > moment]
            if instants and instants[0] > moment:
                return min(found)
        raise ValueError(f"{self!r} does not fire in the 50 years after {moment}. Change its days.")

    def _place(self, wall: datetime) -> list[datetime]:
        """The instants at which a time on the wall clock fires, in order."""
        first, second = self._passes(wall)
        if self._keeps_pace:
            return [first, second] if first <= second else []
        while first > second:  # the clock skips this time
            wall += _MINUTE
            first, second = self._passes(wall)
        return [first]

    def _passes(self, wall: datetime) -> tuple[datetime, datetime]:
        """A wall time by the offsets before and after a clock change. They are equal far from one."""
        first, second = (wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        return first, second


@dataclass(frozen=True)
class _CountedDay:
    """Quartz's `15W`, the weekday nearest the 15th, `L-3`, three days before the last, and `L-3W`."""

    number: int
    is_from_end: bool
    is_weekday: bool

    @classmethod
    def read(cls, term: str) -> _CountedDay:
        match = _COUNTED_DAY.fullmatch(term)
        assert match
        counted = cls(int(match["back"] or match["day"]), bool(match["back"]), bool(match["weekday"]))
        if not (counted.number <= 30 if counted.is_from_end else 1 <= counted.number <= 31):
            raise _DAYS.error(term)
        return counted

    def is_on(self, day: date) -> bool:
        last = monthrange(day.year, day.month)[1]
        wanted = last - self.number if self.is_from_end else self.number
        if not 1 <= wanted <= last:
            return False
        if self.is_weekday:
            # The nearest weekday is never in another month.
            weekdays = (each for each in range(1, last + 1) if (day.weekday() + each - day.day) % 7 < 5)
            return day.day == min(weekdays, key=lambda each: abs(each - wanted))
        return day.day == wanted


class _WallClock(CronSim):
    """cronsim, with the days that it cannot read."""

    def __init__(self, expression: str, start: datetime, counted_days: list[_CountedDay]) -> None:
        minute, hour, days, rest = expression.split(" ", 3)
        # It refuses a field with no day, or only with days that the months lack. So "L" stands in for the counted ones.
        has_stand_in = bool(counted_days) and "L" not in days.split(",")
        super().__init__(f"{minute} {hour} {(days + ',L').lstrip(',') if has_stand_in else days} {rest}", start)
        if has_stand_in:
            self.days.remove(self.LAST)
        self._counted_days = counted_days

    def match_dom(self, d: date) -> bool:
        return super().match_dom(d) or any(counted.is_on(d) for counted in self._counted_days)


@dataclass(frozen=True)
class _Field:
    """One field's values. Ranges are listed out here, because cronsim refuses those that wrap around."""

    name: str
    low: int
    high: int
    hint: str
    names: str = ""

    def spell(self, text: str) -> str:
        """The field as cronsim reads it."""
        # A leading star tells cronsim that day and weekday must both match, rather than either.
        terms = []
        for term in text.split(","):
            if self is _DAYS and term in ("L", "LW"):
                terms.append(term)
            elif self is _DAYS and _COUNTED_DAY.fullmatch(term):
                continue
            elif self is _WEEKDAYS and (match := _WEEKDAY_OF_MONTH.fullmatch(term)):
                terms.append(f"{self._value(match[1])}{match[2]}")
            else:
                values = self.values(term)
                terms += [term] if term.startswith("*") else map(str, values)
        return ",".join(dict.fromkeys(terms))

    def values(self, text: str) -> set[int]:
        return {value for term in text.split(",") for value in self._range(term)}

    def _range(self, term: str) -> list[int]:
        match = _RANGE.fullmatch(term)
        if not match:
            raise self.error(term)
        first = self._value(match["first"]) if match["first"] else self.low
        if match["last"]:
            last = self._value(match["last"])
        else:
            last = first if match["first"] and not match["step"] else self.high
        size = 7 if self is _WEEKDAYS else self.high - self.low + 1  # 0 and 7 are both Sunday
        step = int(match["step"] or 1)
        if not 1 <= step <= size:
            raise ValueError(
                f'a step counts within its own field, so the {self.name} "{term}" needs one from 1 to {size}.'
            )
        if last < first:
            last += size
        return [(value - self.low) % size + self.low for value in range(first, last + 1, step)]

    def _value(self, text: str) -> int:
        if text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        for value, name in enumerate(self.names.split(), self.low):
            if len(text) >= 3 and name.startswith(text):
                return value
        raise self.error(text)

    def error(self, text: str) -> ValueError:
        return ValueError(f'"{text}" is not a valid {self.name}. Use {self.hint}.')


_SECONDS = _Field("second", 0, 59, "0-59")
_MINUTES = _Field("minute", 0, 59, "0-59")
_HOURS = _Field("hour", 0, 23, "0-23")
_DAYS = _Field("day of the month", 1, 31, "1-31, L (the last), L-3, LW (the last weekday) or 15W (the nearest weekday)")
_MONTHS = _Field("month", 1, 12, "1-12 or JAN-DEC", _MONTH_NAMES)
_WEEKDAYS = _Field("weekday", 0, 7, "SUN-SAT, MON#2 (the second) or FRIL (the last)", _WEEKDAY_NAMES)
_FIELDS = (_MINUTES, _HOURS, _DAYS, _MONTHS, _WEEKDAYS)


def _split(expression: str) -> list[str]:
    """Any accepted form as six fields, with no `?`."""
    if expression.startswith("@") and expression not in _MACROS:
        raise ValueError(f"use one of {', '.join(_MACROS).lower()}, or five fields.")
    fields = _MACROS.get(expression, expression).replace(", ", ",").split()
    if len(fields) == 7 and fields.pop() not in ("*", "?"):
        raise ValueError("a seventh field, the year, is not supported. Remove it.")
    if len(fields) not in (5, 6):
        raise ValueError(
            f"it has {len(fields)} fields. Give five (minute, hour, day, month, weekday), or six with the second first."
        )
    *clock, day, month, weekday = fields
    day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    if len(fields) == 5:
        return ["0", *clock, day, month, weekday]
    if "?" in (*clock, month):
        raise ValueError('"?" fits only the day and the weekday. Six fields start with the second.')
    _check_dialects_agree(day, weekday)
    return [*clock, day, month, weekday]


def _check_dialects_agree(day: str, weekday: str) -> None:
    """Refuse six-field forms that would fire on other days in Spring than in Quartz."""
    if weekday in ("*", "*/1"):
        return
    if any(re.match(r"\d|\w+-\d|[\w*]+/", term) for term in weekday.split(",")):
        raise ValueError(
            "with six fields, weekday 1 is Monday in Spring but Sunday in Quartz. "
            'Name the weekdays, as in "MON,WED" or "MON-FRI".'
        )
    if day != "*":
        raise ValueError(
            'with six fields, a day and a weekday together could mean both or either. Put "?" in one of '
            'them; "MON#1" is the first Monday of a month.'
        )


def _in_utc(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise ValueError(f'The time "{moment}" has no UTC offset. Give it a tzinfo, such as datetime.UTC.')
    return moment.astimezone(UTC)


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" would differ from one worker's machine to the next.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def _find_zone(name: str) -> ZoneInfo:
    if not isinstance(name, str):
        raise ValueError('Give the time zone as text: an IANA name, such as "Europe/Paris".')
    if name == "UTC":  # spares most apps the scan of the zone files
        return ZoneInfo(name)
    zones = _zone_names()
    shown = name.strip()[:64]
    wanted = shown.lower().replace(" ", "_")
    if wanted in zones:
        return ZoneInfo(zones[wanted])
    # Etc/GMT+8 is eight hours *behind* UTC, so it is never what someone who wrote "GMT+8" meant.
    known = {key: zone for key, zone in zones.items() if not re.search(r"\d", key)}
    known = {key.rpartition("/")[2]: zone for key, zone in known.items()} | known
    close = [] if re.search(r"\d", wanted) else get_close_matches(wanted, known, n=1, cutoff=0.75)
    hint = f'Did you mean "{known[close[0]]}"?' if close else 'Use an IANA name, such as "Europe/Paris".'
    raise ValueError(f'No time zone named "{shown}". {hint}')
