"""Running users' code: runs and their leases, steps, waits and cancels."""

from inturn.runner.courier import Courier
from inturn.runner.execution import Execution, execution_of
from inturn.runner.observer import Observer
from inturn.runner.run import Run
from inturn.runner.runner import Runner
from inturn.runner.watchdog import Watchdog
from inturn.runner.workshop import Workshop

__all__ = ["Courier", "Execution", "Observer", "Run", "Runner", "Watchdog", "Workshop", "execution_of"]
