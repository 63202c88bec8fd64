"""Finds the jobs of a test that diverge, or would if they were replayed."""

from collections import deque
from collections.abc import Callable

from inturn.app.errors import Diverged
from inturn.machine import Launch
from inturn.runner import Execution, Observer, Run
from inturn.wire.internal import Finish, Report, Suspend

_ON_THE_SIDE = " It was replayed on the side after it had ended, as it would be after a crash or a deploy."


class _NoEngine:
    def has_lease(self, key: str, fence: int) -> bool:
        return True

    def report(self, key: str, report: Report, on_durable: Callable[[], None]) -> None: ...

    def end(self, key: str, fence: int, report: Report | None) -> None: ...

    def wake(self, key: str, fence: int) -> None: ...

    def discarded(self, key: str, fence: int) -> None: ...


class Replays(Observer):
    """With `check`, each job with steps is replayed once when it ends. No step runs, and nothing is stored."""

    def __init__(self, check: bool) -> None:
        self.found: deque[Diverged] = deque()
        self.shadows: set[Execution] = set()
        self._check = check
        self._known: set[tuple[str, str, str]] = set()

    def ended(self, execution: Execution, ending: Finish | Suspend | None) -> None:
        self._note(execution, "")
        history, run = execution.history, execution.run
        if self._check and isinstance(ending, Finish) and history and history.calls and not execution.is_abandoned:
            launch = Launch(run.key, run.job, run.fence + 1, history.write(), dict(run.signals), False, None, None)
            shadow = Execution(execution.shared, Run(launch, _NoEngine(), run.loop), self)
            shadow.is_shadow = True
            self.shadows.add(shadow)

    # As a shadow's owner.

    def run_ended(self, execution: Execution, ending: Finish | Suspend | None) -> None:
        self.shadows.discard(execution)
        # Once its worker has stopped, nothing keeps track of its tasks, and a mismatch says nothing about the job.
        if execution.shared.hooks.are_installed:
            self._note(execution, _ON_THE_SIDE)

    def keep(self, execution: Execution) -> bool:
        return False

    def discarded(self, execution: Execution) -> None: ...

    def _note(self, execution: Execution, remark: str) -> None:
        """Each mismatch is raised once, so that a test can go on to mend it."""
        job, mismatch = execution.job, execution.mismatch
        if mismatch and (identity := (execution.key, job.id, mismatch.signal)) not in self._known:
            self._known.add(identity)
            self.found.append(Diverged(f'{mismatch} This is job "{job.name}" of key "{execution.key}".{remark}'))
