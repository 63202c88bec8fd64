"""What all the executions of one runner share."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any

from inturn.app.definitions import JobDefinition
from inturn.runner.app_code import AppCode
from inturn.runner.hooks import Hooks
from inturn.runner.large_results import LargeResults
from inturn.runner.observer import Observer
from inturn.runner.stats import RunStats
from inturn.runner.threads import Threads
from inturn.runner.timeouts import Timeouts


@dataclass(slots=True)
class RunnerContext:
    app: str
    jobs: Mapping[str, JobDefinition]
    code: AppCode
    threads: Threads
    clock: Callable[[], int]
    resources: Any = None
    known_elsewhere: Callable[[str], bool] = lambda job: False
    """Whether another live worker may know a job name."""
    observers: list[Observer] = field(default_factory=list)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    """Kept, since asking for it is a system call."""
    loop_thread: int = field(default_factory=get_ident)
    stats: RunStats = field(default_factory=RunStats)
    large_results: LargeResults = field(default_factory=LargeResults)
    timeouts: Timeouts = field(default_factory=Timeouts)
    hooks: Hooks = field(default_factory=lambda: Hooks.of(asyncio.get_running_loop()))
    empty_variables: contextvars.Context = field(default_factory=contextvars.Context)
    """For the runner's own callbacks, which must not pass for a job's."""
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)
    """What each job's context variables start as, so that none leaks from the job that ran before."""

    in_threads: dict[Any, Any] = field(default_factory=dict)
    """Each attempt that has a thread or waits for one, with its execution."""
    changed: dict[Any, None] | None = None
    """The executions whose step or progress has changed, if the engine has to be told."""

    on_memory_error: Callable[[MemoryError], None] = lambda error: None

    def current_task(self) -> asyncio.Task[Any] | None:
        """None in a callback, and in any other thread than the event loop's."""
        if get_ident() == self.loop_thread:
            return asyncio.current_task(self.loop)
        # A test may run the loop in another thread than it was made in.
        try:
            return asyncio.current_task() if asyncio.get_running_loop() is self.loop else None
        except RuntimeError:
            return None
