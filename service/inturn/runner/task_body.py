"""The coroutine of a task that runs users' code, which no future can close."""

from collections.abc import Coroutine
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")


class _TaskBody:
    """A task throws the exception of a future that it awaits into its coroutine.

    Python takes a GeneratorExit there as the order to close every coroutine that is being awaited, and so also those
    that are to report the failure. Here it becomes an ordinary error. Nothing else passes through Python code.
    """

    __slots__ = ("coroutine", "send")

    cr_frame = property(attrgetter("coroutine.cr_frame"))

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.coroutine, self.send = coroutine, coroutine.send

    def throw(self, error: BaseException) -> Any:
        if isinstance(error, GeneratorExit):
            cause, error = error, RuntimeError("A thread, a task or a future that was awaited raised GeneratorExit.")
            error.__cause__ = cause
        try:
            return self.coroutine.throw(error)
        finally:
            # The error's traceback may lead to this frame, which would make a cycle.
            del error

    def __getattr__(self, name: str) -> Any:
        return getattr(self.coroutine, name)


Coroutine.register(_TaskBody)

if TYPE_CHECKING:

    def task_body(coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]: ...

else:
    task_body = _TaskBody
