"""The file behind `inturn submit --file`: JSON Lines, a JSON array, or a table saved as CSV."""

import re
from collections.abc import Collection, Iterator, Mapping
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

from inturn.jobfile.cells import KindOf
from inturn.jobfile.csv_rows import csv_rows
from inturn.jobfile.json_rows import FILLER, json_rows
from inturn.wire.fields import validated
from inturn.wire.submission import Submission

MAX_ROW = 1024 * 1024  # characters; with one row in hand at a time, this bounds the memory used

_JSON_START = re.compile(FILLER.pattern + r'(?:(?:\[\s*)?\{\s*["}]|\[\s*\])')


def read_jobs(
    path: str | Path,
    *,
    job: str | None = None,
    args: Mapping[str, Any] | None = None,
    key_column: str | None = None,
    known_args: Collection[str] = (),
    shared_args: Collection[str] | None = (),
    ignored_columns: Collection[str] = (),
    kind_of: KindOf = lambda job, argument: "unknown",
    encoding: str = "utf-8-sig",
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row's number and its submission in the HTTP form, reading only as far as asked.

    Call it once to check the whole file, and again to send. `job` and `args` fill in what a row leaves out.
    A column that spells one of `known_args` in another way gets that name. A column "priority" or "tenant" is a
    setting unless it is among those or `shared_args`, which is None if the job's arguments are not known.

    A row's number is the one a spreadsheet shows, the line in JSON Lines, or the place in a JSON array.
    Every fault is a ValueError that names the file, and the row if it has one.
    """
    path = Path(path)
    found = False
    try:
        with _open(path, encoding) as file:
            if _holds_json(path, file):
                if ignored_columns:
                    raise ValueError("it is JSON, which has no columns to ignore.")
                file.reconfigure(newline=None)  # so that every kind of line end is counted
                rows = json_rows(file, MAX_ROW)
            else:
                rows = csv_rows(file, MAX_ROW, key_column, known_args, shared_args, ignored_columns, kind_of)
            for number, fields in rows:
                try:
                    submission = _submission(fields, job, args or {})
                except ValueError as error:
                    raise ValueError(f"row {number}: {error}") from None
                found = True
                yield number, submission
    except OSError as error:
        raise ValueError(f"{path}: cannot be read: {error.strerror}. Check the path and access.") from None
    except UnicodeError:
        raise ValueError(
            f"{path}: this is not {encoding.removesuffix('-sig').upper()} text. "
            'Save it as UTF-8 ("CSV UTF-8" in a spreadsheet), or name its encoding.'
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not found:
        raise ValueError(f"{path}: there are no jobs in it. Add a row for each job.")


def is_table(path: Path, encoding: str) -> bool:
    with _open(path, encoding) as file:
        return not _holds_json(path, file)


def _open(path: Path, encoding: str) -> TextIOWrapper:
    if path.exists() and not path.is_file():
        raise ValueError("this is not a regular file, which can be read twice. Save the jobs in one.")
    try:
        return path.open(encoding=encoding, newline="")
    except LookupError:
        raise ValueError(f'no text encoding is named "{encoding}". Use one like "cp1252".') from None


def _holds_json(path: Path, file: TextIO) -> bool:
    start = file.read(4096)
    file.seek(0)
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson") or bool(_JSON_START.match(start))


def _submission(row: dict[str, Any], job: str | None, args: Mapping[str, Any]) -> dict[str, Any]:
    """The values stay as written, since times are read again where the job is submitted."""
    fields = {name: value for name, value in row.items() if value is not None}
    if job:
        fields.setdefault("job", job)
    if "job" not in fields:
        raise ValueError('it names no job. Fill in "job", or name a job for the whole file.')
    if not str(fields.get("key", "")).strip():
        raise ValueError("it has no key. Fill it in, or remove the row.")
    submission = validated(Submission, fields)
    fields |= {"key": submission.key, "args": {**args, **submission.args}}
    fields.pop("id", None)
    return fields | {"id": submission.id} if submission.id else fields
