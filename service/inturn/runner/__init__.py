"""Running users' code: runs and their leases, calls, replays and cancels."""

from inturn.runner.app_code import AppCode
from inturn.runner.context import RunnerContext
from inturn.runner.execution import Execution, execution_of
from inturn.runner.observer import Observer
from inturn.runner.remote import RemoteReporter
from inturn.runner.run import Run
from inturn.runner.runner import Runner
from inturn.runner.watchdog import Watchdog

__all__ = [
    "AppCode",
    "Execution",
    "Observer",
    "RemoteReporter",
    "Run",
    "Runner",
    "RunnerContext",
    "Watchdog",
    "execution_of",
]
