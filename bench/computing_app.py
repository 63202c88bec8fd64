"""Jobs whose one step keeps a core busy."""

import os
import time

from inturn import App
from inturn.loadtest import recorder
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec

STEP_SECONDS = 0.002

spec = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE])
app = App(spec.name, partitions=spec.partitions)


@app.step
async def compute(key: int) -> None:
    # By the thread's own clock, so that the work is the same however the cores are shared.
    until = time.thread_time() + STEP_SECONDS
    while time.thread_time() < until:
        pass
    recorder.instant_step(key, 0)


@app.job
async def work(key: int) -> None:
    await compute(key)
