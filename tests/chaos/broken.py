"""The chaos app in a worker that breaks its promises, to show that the checker notices."""

import asyncio
from copy import copy

from inturn.machine import Machine
from inturn.machine.events import Submit
from inturn.runner.attempt import Attempt
from inturn.runner.run import Run
from tests.chaos import plans
from tests.chaos.app import app

__all__ = ["app"]

handle, start_run, run_attempt = Machine.handle, Run.__init__, Attempt.run
held_back, abandoned = {}, set()


def handle_carelessly(machine, event, now):
    """Drop the first job, and let every tenth be overtaken."""
    if type(event) is not Submit or not event.key.startswith("device"):
        handle(machine, event, now)
    elif event.key in held_back:
        handle(machine, event, now)
        handle(machine, held_back.pop(event.key), now)
    elif event.job.id.endswith("5"):
        held_back[event.key] = event
    elif event.job.id != "0":
        handle(machine, event, now)


def start_run_forgetfully(run, *args):
    start_run(run, *args)
    if run.key.startswith("device"):
        run.records = {}


async def run_without_waiting(attempt, step, code, *options):
    """Go on while a slow step still runs."""
    if plans.SLOW not in getattr(code, "args", ()):
        await run_attempt(attempt, step, code, *options)
        return
    abandoned.add(asyncio.create_task(run_attempt(copy(attempt), step, code, *options)))
    await asyncio.sleep(0)
    attempt.value = ""


Machine.handle, Run.__init__, Attempt.run = handle_carelessly, start_run_forgetfully, run_without_waiting
