from collections.abc import Iterator
from contextlib import contextmanager

from inturn.wire.errors import InturnError


class AppFileError(InturnError, ValueError):
    """An app's file cannot be used. The message names the line or the key."""


@contextmanager
def at(key: str) -> Iterator[None]:
    """Put this key in front of an error raised inside, unless the error names a deeper key already."""
    try:
        yield
    except AppFileError:
        raise
    except (ValueError, TypeError) as error:
        raise AppFileError(f"{key}: {error}") from None
