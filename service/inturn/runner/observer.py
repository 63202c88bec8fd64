"""A way to watch users' code run, for metrics, traces and tests."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol

from inturn.wire.submission import Job


class Observer(Protocol):
    """Each method wraps the code in its own task, so it sees the exception and can set context variables."""

    def run(self, key: str, job: Job) -> AbstractContextManager[object]: ...

    def step(self, key: str, job: Job, name: str, attempt: int) -> AbstractContextManager[object]: ...


@contextmanager
def all_of(watching: Sequence[AbstractContextManager[object]]) -> Iterator[None]:
    with ExitStack() as stack:
        for manager in watching:
            stack.enter_context(manager)
        yield
