import logging
import sys

import pytest
import structlog

pytest_plugins = [
    "tests.support.brokers",
    "tests.support.apps",
]


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command that a test runs in this process configures logging for all of it."""
    root = logging.getLogger()
    handlers, level = root.handlers.copy(), root.level
    # Not to stdout, which tests of commands read.
    structlog.configure(logger_factory=structlog.WriteLoggerFactory(sys.__stderr__))
    yield
    structlog.reset_defaults()
    root.handlers[:] = handlers
    root.setLevel(level)
