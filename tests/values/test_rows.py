"""A tuple of plain values has a shortcut."""

from decimal import Decimal
from typing import Any, NamedTuple

import pytest

from inturn.app.stored_values import StoredValue


class Row(NamedTuple):
    id: int
    name: str


ROWS = [(), (1, "a"), (1, 1), (True, "a"), (1.0, "a"), ("1", "a"), (1, None), (1, [2]), (1, (2,)), (1, "\ud800")]


@pytest.mark.parametrize(
    "annotation", [Any, tuple, Row, list[Any], tuple[int, str], tuple[float, float], tuple[Decimal, Any], set[Any]]
)
def test_a_row_is_stored_as_it_would_be_without_the_shortcut(annotation, monkeypatch):
    stored = StoredValue(annotation)
    short = [stored.write(row, or_misfit=True) for row in ROWS]
    monkeypatch.setattr(StoredValue, "_write_row", lambda *_: None)
    assert short == [stored.write(row, or_misfit=True) for row in ROWS]
