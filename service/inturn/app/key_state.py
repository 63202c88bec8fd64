"""A key's state, as a job sees it."""

from collections.abc import Coroutine
from typing import Any, Protocol

from inturn.wire.errors import InvalidRequest
from inturn.wire.times import Duration, Moment


class StateBacking(Protocol):
    def get_value(self, name: str, default: Any) -> Coroutine[Any, Any, Any]: ...

    def set_value(self, name: str, value: Any, expires: Duration | Moment | None) -> Coroutine[Any, Any, None]: ...

    def delete_value(self, name: str) -> Coroutine[Any, Any, None]: ...


class KeyState:
    """Small values by name. Only the job that holds the key can change them, and a replay reads the same."""

    def __init__(self, run: StateBacking) -> None:
        self._run = run

    def get(self, name: str, default: Any = None) -> Coroutine[Any, Any, Any]:
        return self._run.get_value(checked_name(name, "A value"), default)

    def set(self, name: str, value: Any, *, expires: Duration | Moment | None = None) -> Coroutine[Any, Any, None]:
        """It is saved together with the job's progress. `expires` is a time, or a duration from now."""
        return self._run.set_value(checked_name(name, "A value"), value, expires)

    def delete(self, name: str) -> Coroutine[Any, Any, None]:
        return self._run.delete_value(checked_name(name, "A value"))


def checked_name(name: str, what: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= 255 and name.isprintable()):
        raise InvalidRequest(f"{what}'s name is printable text of 1 to 255 characters.", "name")
    return name
