"""The fleet's job, with a plain `def` step."""

import os

from inturn import App, Context
from inturn.loadtest import recorder
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec

spec = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE])
app = App(spec.name, partitions=spec.partitions)


@app.step
def device_step(key: int, place: int, step: int) -> None:
    recorder.blocking_device_step(key, place, step)


@app.job
async def upgrade(ctx: Context, place: int, payload: str = "") -> None:
    for step in range(recorder.FLEET_STEPS):
        await device_step(int(ctx.key), place, step)
