"""The rows of a CSV file as spreadsheets save it. Cells stay text, which the job's annotations make numbers of."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import count, islice
from typing import Any, NamedTuple, TextIO

from inturn.jobfile.cells import KindOf, read_cell
from inturn.wire.errors import did_you_mean
from inturn.wire.submission import SHARED_NAMES

# The header is sought in this much of the file.
MAX_HEADER_ROW = 100
_HEAD_SIZE = 256 * 1024

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=([^\r\n"])"?[,;\t ]*[\r\n]', re.IGNORECASE)
_FIELD_COLUMNS = ("job", "id", "delay", "at", "expires", "urgent")
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "x", "on"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "off"), False),
}
_ROUNDED_NUMBER = re.compile(r"[+-]?\d(?:[.,]\d+)?E\+\d+", re.IGNORECASE)
_FORMULA_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{3,})")
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2060\ufeff]")
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exporters protect leading zeros
_NOTE = re.compile(r"(?:grand |sub)?totals?(?::|$)|# |// ", re.IGNORECASE)
_TWO_HEADERS = "it looks like a header, but so does row {}. Keep one."
_RULED_LINE = re.compile(r"[-=_`*]{3,}|")


class _Header(NamedTuple):
    row: int
    separator: str
    width: int  # with the empty columns at the end
    cells: list[str]
    key: int
    above: list[str]


class _Column(NamedTuple):
    """Where a column's cells go: to a field of the submission, to an argument, or to both."""

    field: str = ""
    argument: str = ""
    is_ignored: bool = False


def csv_rows(
    file: TextIO,
    max_row: int,
    key_column: str | None,
    known_args: Collection[str],
    shared_args: Collection[str] | None,
    ignored: Collection[str],
    kind_of: KindOf,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row below the header, numbered as in a spreadsheet, as the fields of a submission."""
    key_names = [_squash(key_column)] if key_column else ["key", "device"]
    if not all(key_names):
        raise ValueError(f'the key column "{key_column}" has no letter or digit in its name. Rename it.')
    csv.field_size_limit(max_row)
    head = file.read(_HEAD_SIZE)
    if not head.strip() and len(head) < _HEAD_SIZE:
        return
    header = _find_header(head, key_names)
    if header is None:
        wanted = f'"{key_column}"' if key_column else '"key" or "device"'
        raise ValueError(
            f"none of the first {MAX_HEADER_ROW} rows is a header with the column {wanted}. "
            "Add such a header, or name the column that holds the keys."
        )
    file.seek(0)
    headings = [_squash(cell) for cell in header.cells]
    columns: list[_Column] = []
    last_row, keys_have_spaces = header.row, False
    for number, cells in _records(file, header, max_row):
        key = cells[header.key] if header.key < len(cells) else ""
        try:
            if number == header.row:
                columns = _columns(header._replace(cells=cells), known_args, shared_args, ignored)
            elif number < header.row or all(map(_RULED_LINE.fullmatch, cells)):
                continue
            elif _squash(key) in key_names:
                if [_squash(cell) for cell in cells] != headings:  # joined exports repeat their header
                    raise ValueError(_TWO_HEADERS.format(header.row))
            else:
                # A note under the table must not become a job for a device of that name.
                stands_out = last_row > header.row and " " in key and not keys_have_spaces
                apart = sum(map(bool, cells)) == 1 and (len(columns) > 1 or number > last_row + 1)
                if (stands_out and apart and not _KEPT_AS_TEXT.fullmatch(key)) or _NOTE.match(key):
                    raise ValueError(
                        f'"{key[:40]}" looks like a note or a total. Remove the row or, '
                        f'if it is a key, write it as ="{key[:40]}".'
                    )
                last_row, keys_have_spaces = number, keys_have_spaces or " " in key
                yield number, _fields(cells, columns, header.separator, kind_of)
        except ValueError as error:
            raise ValueError(f"row {number}: {error}") from None


def _snake_case(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", heading)
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def _squash(heading: str) -> str:
    """What all spellings of a name have in common."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def _trim(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(head: str, key_names: list[str]) -> _Header | None:
    """The first row with the key column. The separator is the one that sets that column apart."""
    declared = _SEPARATOR_LINE.match(head)
    separators = declared[1] if declared else _SEPARATORS
    found = [header for separator in separators for header in _possible_headers(head, separator, key_names)]
    if not found:
        return None
    first, *others = sorted(found, key=lambda header: (header.row, -header.width))
    below = next((header for header in others if header.row > first.row and len(header.cells) > 1), None)
    if below is None or (len(first.cells) > 1 and first.separator in below.separator.join(below.cells)):
        return first
    # The first is a title such as "Device", unless rows of its own follow it.
    if _squash("".join(head.splitlines()[first.row : below.row - 1])):
        raise ValueError(f"row {below.row}: {_TWO_HEADERS.format(first.row)}")
    return below


def _possible_headers(head: str, separator: str, key_names: list[str]) -> Iterator[_Header]:
    rows = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    above: list[str] = []
    for number, row in enumerate(islice(rows, MAX_HEADER_ROW), 1):
        cells = _trim(row)
        # "Device:" labels a value in a title block.
        names = ["" if cell.endswith(":") else _squash(cell) for cell in cells]
        if key := next((name for name in key_names if name in names), None):
            yield _Header(number, separator, len(row), cells, names.index(key), above)
        above = cells


def _records(file: TextIO, header: _Header, max_row: int) -> Iterator[tuple[int, list[str]]]:
    size = 0

    def lines() -> Iterator[str]:
        nonlocal size
        while line := file.readline(max_row + 1):
            size += len(line)
            if size > max_row:
                raise csv.Error(f"it is over {max_row:,} characters")
            yield line

    # In a title a stray quote is harmless. In the table it could swallow the rows after it.
    titles, table = (
        csv.reader(lines(), delimiter=header.separator, skipinitialspace=True, strict=strict)
        for strict in (False, True)
    )
    for number in count(1):
        size = 0
        try:
            cells = next(titles if number < header.row else table, None)
        except csv.Error as error:
            raise ValueError(
                f"row {number}: it is not valid CSV ({error}). Close each quote, write one inside a "
                'cell as "", and pass large data by reference.'
            ) from None
        if cells is None:
            return
        yield number, _trim(cells)


def _columns(
    header: _Header, known_args: Collection[str], shared_args: Collection[str] | None, ignored: Collection[str]
) -> list[_Column]:
    if header.key and len(header.above) == len(header.cells) and all(header.above):
        raise ValueError(
            f"it could be the header, or data under a header in row {header.row - 1}. "
            "Name the column that holds the keys, or remove the rows above the header."
        )
    skipped = _ignored_places(header, ignored)
    known = {_squash(name): name for name in known_args} | {name: name for name in known_args}
    columns: list[_Column] = []
    seen: set[_Column] = set()
    key_name = _squash(header.cells[header.key])
    for index, heading in enumerate(header.cells):
        if index in skipped:
            columns.append(_Column(is_ignored=True))
            continue
        bare = re.sub(r"^args\.", "", heading, flags=re.IGNORECASE)
        name = _squash(bare)
        argument = known.get(bare) or known.get(name, "")
        if index == header.key:
            column = _Column("key", argument)
        elif bare == heading and name == key_name:
            raise ValueError(f'there are two "{heading[:40]}" columns. Rename or remove one.')
        elif bare == heading and name in SHARED_NAMES and not argument and name not in (shared_args or ()):
            if shared_args is None:
                raise ValueError(
                    f'"{name}" could be a setting of the job or one of its arguments. Start a worker or give --app '
                    f'the app\'s code, so that this can be told, or name the column "args.{name}" for the argument.'
                )
            column = _Column(field=name)
        elif bare != heading or name not in _FIELD_COLUMNS:
            column = _Column(argument=argument or _snake_case(bare) or bare)
        elif argument:
            raise ValueError(
                f'"{name}" is both a setting of every job and an argument of this one. '
                f'Name the column "args.{argument}" for the argument, or use JSON Lines for the setting.'
            )
        else:
            column = _Column(field=name)
        if any(column) and column in seen:
            raise ValueError(f'there are two "{(column.field + column.argument)[:40]}" columns. Rename or remove one.')
        seen.add(column)
        columns.append(column)
    return columns


def _ignored_places(header: _Header, ignored: Collection[str]) -> set[int]:
    places: set[int] = set()
    for name in ignored:
        wanted = _squash(name) or name.strip()
        found = {
            place
            for place, heading in enumerate(header.cells)
            if wanted in (heading, _squash(heading), _squash(heading.lower().removeprefix("args.")))
        }
        if not found:
            raise ValueError(f'there is no column "{name[:40]}" to ignore.{did_you_mean(name, header.cells)}')
        if header.key in found:
            raise ValueError(f'the column "{name[:40]}" holds the keys, so it cannot be ignored.')
        places |= found
    return places


def _fields(cells: list[str], columns: list[_Column], separator: str, kind_of: KindOf) -> dict[str, Any]:
    fields: dict[str, Any] = {"args": {}}
    kept_as_text = set()
    for index, cell in enumerate(cells):
        if match := _KEPT_AS_TEXT.fullmatch(cell):
            cell = match[1]
        if not cell or (index < len(columns) and columns[index].is_ignored):
            continue
        if index >= len(columns) or not any(columns[index]):
            raise ValueError(
                f'column {index + 1} holds "{cell[:40]}" but has no heading. '
                f"Give it one, or put quotes around a cell that contains {separator!r}."
            )
        if _FORMULA_ERROR.fullmatch(cell):
            raise ValueError(f'column {index + 1} holds the spreadsheet error "{cell[:40]}". Correct the cell.')
        field, argument, _ = columns[index]
        if field:
            fields[field] = _field_value(field, cell)
        if argument:
            fields["args"][argument] = cell
            if match:
                kept_as_text.add(argument)
    for name, cell in fields["args"].items():
        try:
            if name not in kept_as_text:
                fields["args"][name] = read_cell(cell, kind_of(fields.get("job"), name), separator)
        except ValueError as error:
            raise ValueError(f'in "{name[:40]}", {error}') from None
    return fields


def _field_value(field: str, cell: str) -> str | bool:
    if "\n" in cell or "\r" in cell:
        raise ValueError(f'its "{field}" spans several lines. Check its quotes.')
    # Unseen in a spreadsheet, it would make another key of the device, whose jobs would then run side by side.
    if hidden := _INVISIBLE.search(cell):
        raise ValueError(f'its "{field}" holds the invisible character {hidden[0]!a}. Remove it.')
    if field in ("key", "id") and _ROUNDED_NUMBER.fullmatch(cell):
        raise ValueError(
            f'the {field} "{cell[:40]}" is a long number that a spreadsheet has rounded. '
            "Format the column as text and enter the values again."
        )
    if field != "urgent":
        return cell
    if cell.lower() not in _BOOLEANS:
        raise ValueError(f'"urgent" is "{cell[:40]}". Write yes or no, or leave it empty.')
    return _BOOLEANS[cell.lower()]
