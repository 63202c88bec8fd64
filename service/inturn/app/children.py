"""A job's handle on a job that it has submitted."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, Generic

from typing_extensions import TypeVar

from inturn.wire.status import Outcome
from inturn.wire.times import Duration

R_co = TypeVar("R_co", covariant=True, default=Any)


class ChildJob(ABC, Generic[R_co]):
    """Waiting for it is as durable as `ctx.sleep`, and holds no slot."""

    __slots__ = ("id", "key")
    key: str
    id: str

    def __repr__(self) -> str:
        return f"ChildJob(key={self.key!r}, id={self.id!r})"

    @abstractmethod
    def outcome(self, timeout: Duration | None = None) -> Coroutine[Any, Any, Outcome]:
        """Wait until it ends, however it does."""

    @abstractmethod
    def result(self, timeout: Duration | None = None) -> Coroutine[Any, Any, R_co]:
        """Wait for what it returns. Raises JobFailed or JobCancelled if it ends otherwise."""

    @abstractmethod
    def cancel(self, *, force: bool = False) -> Coroutine[Any, Any, None]:
        """Returns once the cancel is on its way. Await `outcome` to know when the child has stopped."""
