"""Run an app's jobs in a test, on a virtual clock and with no broker."""

from inturn.testing.handle import TestJob
from inturn.testing.recorder import StepRun
from inturn.testing.testapp import TestApp

__all__ = ["StepRun", "TestApp", "TestJob"]
