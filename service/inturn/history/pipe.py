"""What a worker and its writer process tell each other: one order, then one answer."""

import pickle
from typing import NamedTuple

from inturn.wire.parts import PartLabel

LENGTH_BYTES = 8


class Piece(NamedTuple):
    """A message from the queue."""

    body: bytes
    label: PartLabel | None = None


class Order(NamedTuple):
    url: str
    app: str
    now: int
    pieces: list[Piece]
    prune: bool
    oldest_kept: int | None


class Answer(NamedTuple):
    error: str | None = None
    unreadable: int = 0
    has_more_to_prune: bool = False


def frame(value: Order | Answer) -> bytes:
    data = pickle.dumps(value)
    return len(data).to_bytes(LENGTH_BYTES) + data
