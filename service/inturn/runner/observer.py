"""A way to watch users' code run, for metrics, traces and tests."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

from inturn.wire.internal import Finish, Suspend

if TYPE_CHECKING:
    from inturn.runner.execution import Execution


class Observer:
    """`run` and `step` wrap the code in its own task, so they see its exception and can set context variables."""

    def run(self, execution: "Execution") -> AbstractContextManager[object]:
        return nullcontext()

    def step(self, execution: "Execution", name: str, attempt: int) -> AbstractContextManager[object]:
        return nullcontext()

    def parked(self, execution: "Execution", wait: Suspend) -> None:
        """Its run has ended inside `run`, and its coroutine stays in memory."""

    def resumed(self, execution: "Execution") -> None: ...

    def ended(self, execution: "Execution", ending: Finish | Suspend | None) -> None: ...


@contextmanager
def all_of(watching: Sequence[AbstractContextManager[object]]) -> Iterator[None]:
    with ExitStack() as stack:
        for manager in watching:
            stack.enter_context(manager)
        yield
