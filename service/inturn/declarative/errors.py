from collections.abc import Iterator
from contextlib import contextmanager

from inturn.wire.errors import InturnError


class AppFileError(InturnError, ValueError):
    """An app's file cannot be used. The message names the line or the key."""


@contextmanager
def at(key: str) -> Iterator[None]:
    """Lay what goes wrong inside at the door of this key, unless a deeper one has taken it."""
    try:
        yield
    except AppFileError:
        raise
    except (ValueError, TypeError) as error:
        raise AppFileError(f"{key}: {error}") from None
