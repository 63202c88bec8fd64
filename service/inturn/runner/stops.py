"""A stop: a cancel, the job's timeout, or the end of its function while other tasks are still at work.

It is raised in the calls that are open and in plain code that waits, but never in cleanup code. From then on only
cleanup calls execute, and each other call yields and raises `Cancelled` again.
"""

from typing import TYPE_CHECKING

from inturn.runner.cleanup import may_be_cleaning_up
from inturn.runner.tasks import frames_of

if TYPE_CHECKING:
    from inturn.runner.tasks import Tasks

# Code that has swallowed a stop this often will never give in to it.
MOST_IGNORED = 1_000


class Stopping:
    def __init__(self, reason: str | None, tasks: "Tasks") -> None:
        self.reason = reason
        """"cancel", "timeout" or an error. None if the job's function has returned."""
        self.was_raised = False
        """If not, the stop came too late, and the job's own outcome stands."""
        self.cleanup_failure: BaseException | None = None
        """What a cleanup step raised in a task whose end nobody may be waiting for."""
        self._tasks = tasks
        self._interruptions: dict[object, int] = {}

    def interrupt_plain_code(self, *, even_cleanup: bool = False) -> dict[str, str]:
        """Returns where each task was, by label. One that waits for other tasks is reached through them."""
        tasks, places = self._tasks, {}
        for job_task in tasks.in_plain_code():
            task, times = job_task.task, self._interruptions.get(job_task, 0)
            if (self.reason is None and not job_task.has_called) or tasks.waits_for(task) == "task":
                continue
            if even_cleanup or not (
                times >= MOST_IGNORED or job_task.is_cleanup or may_be_cleaning_up(frames_of(task))
            ):
                self.was_raised, self._interruptions[job_task] = True, times + 1
                places[job_task.branch.label or "?"] = tasks.place_of(task)
                task.cancel()
        return places
