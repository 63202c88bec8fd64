"""The chaos app in a worker that breaks its promises, to show that the checker notices."""

import asyncio

from inturn.machine import Machine
from inturn.machine.events import Submit
from inturn.runner.run import Run
from inturn.runner.steps import StepCall
from tests.chaos import plans
from tests.chaos.app import app

__all__ = ["app"]

handle, start_run, code = Machine.handle, Run.__init__, StepCall._code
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
        run.records = {name: record for name, record in run.records.items() if record[0] != "done"}


async def code_without_waiting(call):
    """Go on while a slow step still runs."""
    if plans.SLOW not in call._args:
        return await code(call)
    abandoned.add(asyncio.create_task(code(call)))
    await asyncio.sleep(0)
    return ""


Machine.handle, Run.__init__, StepCall._code = handle_carelessly, start_run_forgetfully, code_without_waiting
