"""How state changes: only through methods marked as journaled, which replay calls again.

A change is its name and its arguments, so both are part of the stored format. Arguments come back
from JSON, where a tuple has become a list.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from inspect import unwrap
from typing import Any, Concatenate, ParamSpec, TypeVar

from inturn.wire.journal import Change

P = ParamSpec("P")
S = TypeVar("S", bound="Part")
F = TypeVar("F", bound=Callable[..., None])


class Part:
    def __init__(self, log: list[Change]) -> None:
        self._log = log

    def snapshot(self) -> Iterator[Change]:
        """Changes that rebuild this part as it is now, even if they are read after it has moved on."""
        raise NotImplementedError

    def appliers(self) -> dict[str, Callable[..., None]]:
        methods = (member for member in vars(type(self)).values() if hasattr(member, "change_name"))
        return {method.change_name: unwrap(method).__get__(self) for method in methods}


def journaled(name: str) -> Callable[[Callable[Concatenate[S, P], None]], Callable[Concatenate[S, P], None]]:
    def mark(method: Any) -> Any:
        @wraps(method)
        def log_and_apply(self: Part, *args: Any) -> None:
            self._log.append((name, *args))
            method(self, *args)

        vars(log_and_apply)["change_name"] = name
        return log_and_apply

    return mark


def journals_itself(name: str) -> Callable[[F], F]:
    """For a method that every job goes through. It saves a call by appending its own change to the log."""

    def mark(method: F) -> F:
        vars(method)["change_name"] = name
        return method

    return mark


def ident_of(key: str, job_id: str) -> str:
    """One string for a job, since a million of them are kept. A key may hold NUL; an id may not."""
    return f"{key}\0{job_id}"


def split_ident(ident: str) -> tuple[str, str]:
    key, _, job_id = ident.rpartition("\0")
    return key, job_id
