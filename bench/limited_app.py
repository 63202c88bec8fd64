"""Empty jobs with and without limits."""

import os

from inturn import App
from inturn.loadtest import recorder
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec

CONCURRENCY = 50

spec = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE])
app = App(spec.name, partitions=spec.partitions)


async def work(key: int) -> None:
    recorder.instant_step(key, 0)


app.job(name="unlimited")(work)
app.job(name="limited", limits=[app.limit("shared", concurrency=CONCURRENCY)])(work)
app.job(name="by_value", limits=[app.limit("customer", concurrency=1, rate="1/s", by="key")])(work)
