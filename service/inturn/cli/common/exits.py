"""Exit codes, and which expected error leads to which."""

from enum import IntEnum

from inturn.broker import BrokerError
from inturn.client.errors import NoWorker
from inturn.wire.errors import InturnError
from inturn_topology import TopologyError


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    NO_BROKER = 4
    NO_WORKER = 5
    TIMED_OUT = 6
    INTERRUPTED = 130


class CommandError(InturnError):
    """Ends a command with a message and an exit code, and no traceback."""

    def __init__(self, message: str, code: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code


# The first match wins.
_CODES: dict[type[Exception], Exit] = {
    BrokerError: Exit.NO_BROKER,
    NoWorker: Exit.NO_WORKER,
    TimeoutError: Exit.TIMED_OUT,
    LookupError: Exit.NOT_FOUND,
    ValueError: Exit.BAD_INPUT,
}


def exit_code_of(error: Exception) -> Exit | None:
    """None for an error that nobody expected, which deserves its traceback."""
    if isinstance(error, CommandError):
        return error.code
    if isinstance(error, InturnError | TopologyError):
        return next((code for kind, code in _CODES.items() if isinstance(error, kind)), Exit.FAILED)
    return None
