"""Telling that a coroutine is being destroyed. The garbage collector does that in the midst of any job's code."""

import sys
from inspect import CO_COROUTINE
from traceback import walk_tb


def raise_if_collected() -> None:
    """An async generator is closed with the same exception, but may still await, and is let through."""
    if isinstance(error := sys.exception(), GeneratorExit):
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        if frames and frames[-1].f_code.co_flags & CO_COROUTINE:
            raise error
