"""A cell as the argument that it fills. Spreadsheets write numbers as their locale does, and jobs read only one way."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Literal

Kind = Literal["integer", "number", "time", "other", "unknown"]
"""What an argument takes. It is unknown without the app's code."""
KindOf = Callable[[str | None, str], Kind]
"""Given the job that a row names, if it names one, and an argument."""

_ONE_MARK_BEFORE_THREE_DIGITS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])([0-9]{3})")
_LOCAL_NUMBER = re.compile(
    r"(?P<whole>[+-]?(?:[1-9][0-9]{0,2}(?P<group>[., '\u2019])[0-9]{3}(?:(?P=group)[0-9]{3})*|[0-9]+))"
    r"(?:(?!(?P=group))[.,](?P<fraction>[0-9]+))?(?P<exponent>[eE][+-]?[0-9]{1,3})?"
)
# Full-width digits and signs, no-break spaces, and the minus sign.
_TO_ASCII = {ord(each) + 0xFEE0: each for each in "0123456789+-.,"} | {0xA0: " ", 0x202F: " ", 0x2212: "-"}
_DAY_NUMBER = re.compile(r"[0-9]{5}(?:[.,][0-9]+)?")


def read_cell(cell: str, kind: Kind, separator: str) -> str:
    """Text that the job will read as its author meant it. What is no number at all is left for the job to refuse."""
    if kind == "time" and _DAY_NUMBER.fullmatch(cell):
        raise ValueError(f'"{cell}" is a spreadsheet\'s number for a day. Write the date as 2030-01-31.')
    if kind in ("time", "other") or len(cell) > 100:
        return cell
    text = cell.translate(_TO_ASCII) if kind != "unknown" else cell
    if found := _ONE_MARK_BEFORE_THREE_DIGITS.fullmatch(text):
        _refuse_if_ambiguous(text, found[1], found[2], kind, separator)
        return text
    if kind == "unknown" or not (found := _LOCAL_NUMBER.fullmatch(text)):
        return cell
    plain = found["whole"].replace(found["group"] or " ", "") + (f".{found['fraction']}" if found["fraction"] else "")
    if not found["exponent"]:
        return plain
    number = Decimal(plain + found["exponent"])
    if kind == "integer" and number.adjusted() >= len(number.as_tuple().digits):
        raise ValueError(f'"{cell}" may be a long number that a spreadsheet has rounded. Write all its digits.')
    return f"{number:f}" if kind == "integer" else plain + found["exponent"]


def _refuse_if_ambiguous(text: str, mark: str, digits: str, kind: Kind, separator: str) -> None:
    # Semicolons are what spreadsheets save where the point separates thousands.
    point_may_group = separator == ";" or kind == "integer" or (kind == "unknown" and digits == "000")
    # A job never reads a comma as part of a number, so with no type to go by it can stay.
    if point_may_group if mark == "." else kind != "unknown":
        whole, fraction = text.replace(mark, ""), f"{Decimal(text.replace(mark, '.')):f}".rstrip("0").rstrip(".")
        raise ValueError(
            f'"{text}" could mean {whole} or {fraction}. Write it with no thousands separator, '
            f'or as ="{text.replace(mark, ".")}" to send just that.'
        )
