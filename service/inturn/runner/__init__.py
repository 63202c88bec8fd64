"""Running users' code: runs and their leases, calls, replays and cancels."""

from inturn.runner.app_code import AppCode
from inturn.runner.context import RunnerContext
from inturn.runner.execution import Execution, execution_of
from inturn.runner.observer import Observer
from inturn.runner.run import Run
from inturn.runner.runner import Runner

__all__ = ["AppCode", "Execution", "Observer", "Run", "Runner", "RunnerContext", "execution_of"]
