"""How state changes: only through methods marked as journaled, which replay calls again.

A change is its name and its arguments, so both are part of the stored format. Arguments come back
from JSON, where a tuple has become a list. A value with named fields is logged in its stored form.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from inspect import unwrap
from typing import Any, Concatenate, ParamSpec, TypeVar

from inturn.wire.journal import Change

P = ParamSpec("P")
S = TypeVar("S", bound="Part")
F = TypeVar("F", bound=Callable[..., object])
Reader = Callable[[Any], Any]


class Part:
    def __init__(self, log: list[Change]) -> None:
        self._log = log

    def snapshot(self) -> Iterator[Change]:
        """Changes that rebuild this part as it is now, even if they are read after it has moved on."""
        raise NotImplementedError

    def appliers(self) -> dict[str, Callable[..., None]]:
        methods = (member for member in vars(type(self)).values() if hasattr(member, "change_name"))
        return {method.change_name: _applier(unwrap(method).__get__(self), method.readers) for method in methods}


def _applier(method: Callable[..., None], readers: dict[int, Reader]) -> Callable[..., None]:
    def read_and_apply(*stored: Any) -> None:
        arguments = list(stored)
        for place, read in readers.items():
            arguments[place] = read(stored[place])
        method(*arguments)

    return read_and_apply if readers else method


def journaled(name: str) -> Callable[[Callable[Concatenate[S, P], None]], Callable[Concatenate[S, P], None]]:
    def mark(method: Any) -> Any:
        @wraps(method)
        def log_and_apply(self: Part, *args: Any) -> None:
            self._log.append((name, *args))
            method(self, *args)

        vars(log_and_apply).update(change_name=name, readers={})
        return log_and_apply

    return mark


def journals_itself(name: str, *readers: Reader | None) -> Callable[[F], F]:
    """For a method that appends its own change to the log: to save a call, or to write a value's stored form.

    On replay each argument goes through the reader in the same place, if there is one.
    """

    def mark(method: F) -> F:
        vars(method).update(change_name=name, readers={place: read for place, read in enumerate(readers) if read})
        return method

    return mark


def ident_of(key: str, job_id: str) -> str:
    """One string for a job, since a million of them are kept. A key may hold NUL; an id may not."""
    return f"{key}\0{job_id}"


def split_ident(ident: str) -> tuple[str, str]:
    key, _, job_id = ident.rpartition("\0")
    return key, job_id
