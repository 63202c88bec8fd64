"""The standard library's single values, each as the JSON that pydantic reads for its type."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from math import isfinite
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from inturn.wire.values.numbers import MOST_PLAIN_BITS, Number

# Their data is base64 or hexadecimal, so it must never be taken for the value.
ENCODED = ("binary", "surrogates", "hex")

_AS_TEXT: dict[type, str] = {
    Decimal: "decimal",
    UUID: "uuid",
    Fraction: "fraction",
    complex: "complex",
    type(Path()): "path",
    PurePosixPath: "posix-path",
    PureWindowsPath: "windows-path",
    IPv4Address: "ipv4",
    IPv6Address: "ipv6",
    IPv4Interface: "ipv4-interface",
    IPv6Interface: "ipv6-interface",
    IPv4Network: "ipv4-network",
    IPv6Network: "ipv6-network",
    ZoneInfo: "zone",
}
_SURROGATE = re.compile("[\ud800-\udfff]")

READERS: dict[str, Callable[[Any], Any]] = {name: kind for kind, name in _AS_TEXT.items()} | {
    "float": float,
    "number": Number,
    "hex": lambda text: int(text, 16),
    "bytes": str.encode,
    "binary": urlsafe_b64decode,
    "surrogates": lambda text: urlsafe_b64decode(text).decode(errors="surrogatepass"),
    "date": date.fromisoformat,
    "timedelta": TypeAdapter(timedelta).validate_python,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
}


def describe_scalar(value: Any) -> tuple[Any, Any] | None:
    """Its data and its shape. None if it is of no type that is known here."""
    kind = type(value)
    if kind is str:
        if value.isascii() or not _SURROGATE.search(value):
            return value, None
        return urlsafe_b64encode(value.encode(errors="surrogatepass")).decode(), "surrogates"
    if kind is int:
        return (value, None) if value.bit_length() <= MOST_PLAIN_BITS else (hex(value), "hex")
    if kind is float:
        return (value, None) if isfinite(value) else (non_finite_text(value), "float")
    if name := _AS_TEXT.get(kind):
        return str(value), name
    if kind is bytes:
        try:
            return value.decode(), "bytes"
        except UnicodeError:
            return urlsafe_b64encode(value).decode(), "binary"
    if kind is datetime or kind is time:
        return _describe_clock(value)
    if kind is date or kind is timedelta:
        return to_jsonable_python(value), kind.__name__
    return None


def non_finite_text(value: float) -> str:
    return "Infinity" if value > 0 else "-Infinity" if value < 0 else "NaN"


def restore_clock(data: str, kind: str, zone: str | None, fold: int) -> Any:
    value = READERS[kind](data).replace(fold=fold)
    if zone is None:
        return value
    local = value.replace(tzinfo=ZoneInfo(zone))
    # If this machine has other rules for the zone, the instant counts.
    return local if kind == "time" or local.utcoffset() == value.utcoffset() else value.astimezone(local.tzinfo)


def _describe_clock(value: datetime | time) -> tuple[str, Any]:
    kind, text, tzinfo = type(value).__name__, value.isoformat(), value.tzinfo
    if text.endswith("+00:00"):
        text = f"{text[:-6]}Z"
    # The second is pytz's name for it.
    zone = None if type(tzinfo) is timezone else getattr(tzinfo, "key", None) or getattr(tzinfo, "zone", None)
    return text, ["clock", kind, zone, value.fold] if zone or value.fold else kind
