"""How one of inturn's own jobs stays in its run for long, and still hears signals and shutdowns."""

from typing import Self

from inturn.runner.execution import Execution
from inturn.runner.flow import Call
from inturn.wire.internal import Suspend

# A signal ends a nap at once. A worker's shutdown is noticed within this time.
NAP_SECONDS = 0.1


class Vigil:
    """While it is open the job has no timeout, and a cancel shows only as `execution.cancelled`.

    Losing the lease still cancels the job's task.
    """

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._call = Call("", cleanup=True)

    def __enter__(self) -> Self:
        self._execution.flow.open(self._call)
        return self

    def __exit__(self, *_: object) -> None:
        self._execution.flow.close(self._call)

    def wake(self, *_: object) -> None:
        self._call.wake()

    async def nap(self, seconds: float = NAP_SECONDS) -> None:
        call, loop = self._call, self._execution.flow.loop
        call.woken = loop.create_future()
        timer = loop.call_later(min(seconds, NAP_SECONDS), call.wake)
        try:
            await call.woken
        finally:
            timer.cancel()
            call.woken = None

    async def suspend(self, wait: Suspend) -> None:
        """Returns only if there is news at once. Otherwise the job starts from the top when the wait is over."""
        await self._execution.flow.park(self._call, wait)

    async def hand_over_if_leaving(self) -> None:
        await self._execution.get_leave(self._call)
