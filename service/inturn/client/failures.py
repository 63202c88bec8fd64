"""The failures of one run of a campaign or rollout, read from its dead letters."""

import csv
import io
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from inturn.client.dead_letters import DeadLetter, DeadLetterPage
from inturn.wire.recurring import CampaignKind, batch_job, item_job
from inturn.wire.values.packing import MASK, TYPES, without_types

# Where a formula could start. A spreadsheet that splits at semicolons or tabs also starts a cell after those.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=\s)")
# Items with ever new field names must not make the table ever wider.
_MOST_COLUMNS = 100

# As `Client.dead_letters`.
LetterReader = Callable[..., Awaitable[DeadLetterPage]]


class CampaignFailure(BaseModel):
    position: int | None = Field(default=None, description="A campaign's item's place in the audience, from 0.")
    key: str | None = Field(default=None, description="A rollout's device.")
    item: Any = Field(description="The item, or the arguments of the device's job. Secrets are masked.")
    error: str
    at: datetime | None
    ref: str = Field(description="Its dead letter.")


class CampaignFailures(BaseModel):
    name: str
    run: str
    failed: int | None = Field(description="The run's own count, while its status is kept.")
    failures: list[CampaignFailure] = Field(description="Those whose dead letters have not been retried or dropped.")

    def to_csv(self) -> str:
        """A row for each failure, with a column for each field of the item. Text never becomes a formula."""
        rows = [_row(failure) for failure in self.failures]
        columns = list(dict.fromkeys(name for row in rows for name in row))
        if len(columns) > _MOST_COLUMNS:
            rows = [_row(failure, is_spread=False) for failure in self.failures]
            columns = list(rows[0])
        columns = [name for name in columns if name not in ("error", "at")] + ["error", "at"]
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
        # Without the byte order mark, Excel takes the text for its locale's legacy encoding.
        return f"\ufeff{text.getvalue()}"


async def read_failures(
    read_letters: LetterReader, name: str, kind: CampaignKind, run: str, failed: int | None
) -> CampaignFailures:
    if kind == "rollout":
        page = await read_letters(id=f"{name}@{run}", limit=sys.maxsize)
        found = [_failure(each, without_types(_arguments(each)), key=each.key) for each in page.letters]
    else:
        page = await read_letters(run=run, limit=sys.maxsize)
        found = [failure for each in page.letters for failure in _failed_items(each, name)]
    found.sort(key=lambda each: (each.position or 0, each.key or ""))
    return CampaignFailures(name=name, run=run, failed=failed, failures=found)


def _failed_items(letter: DeadLetter, name: str) -> Iterator[CampaignFailure]:
    """Campaigns that fire at the same time have runs of the same id, so the job's name counts too."""
    args = _arguments(letter)
    if letter.job == item_job(name):
        yield _failure(letter, args.get("item", MASK), position=args.get("index"))
    elif letter.job == batch_job(name) and args.get("items") == MASK:
        yield _failure(letter, MASK)
    elif letter.job == batch_job(name):
        items = args.get("items", [])
        for position, *_, text in from_json(items) if isinstance(items, str) else items:
            yield _failure(letter, from_json(text), position=position)


def _arguments(letter: DeadLetter) -> dict[str, Any]:
    # A body whose secrets could not be found is masked whole.
    with suppress(ValueError):
        return dict(from_json(letter.body).get("args") or {})
    return {}


def _failure(letter: DeadLetter, item: Any, *, position: int | None = None, key: str | None = None) -> CampaignFailure:
    value = item["value"] if isinstance(item, dict) and TYPES in item and "value" in item else item
    return CampaignFailure(position=position, key=key, item=value, error=letter.reason, at=letter.at, ref=letter.ref)


def _row(failure: CampaignFailure, *, is_spread: bool = True) -> dict[str, Any]:
    whose, label = ({"position": failure.position}, "item") if failure.key is None else ({"key": failure.key}, "args")
    item = failure.item
    fields = {f"{label}.{name}": item[name] for name in item} if is_spread and isinstance(item, dict) else {label: item}
    return {**whose, **fields, "error": failure.error, "at": failure.at and failure.at.isoformat()}


def _cell(value: Any) -> str:
    if value is None or type(value) in (int, float):
        return "" if value is None else str(value)
    return _FORMULA.sub("'", value if isinstance(value, str) else to_json(value).decode())
