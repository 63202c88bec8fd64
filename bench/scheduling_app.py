"""Jobs that crowd a worker, and one that tells when it started."""

import asyncio
import os
import time

from inturn import App
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec

app: App = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE]).build()


@app.job
async def work(number: int = 0, seconds: float = 0, text: str = "") -> float:
    began = time.time()
    await asyncio.sleep(seconds)
    return began


app.schedule("often", work, cron="*/2 * * * * *", key="firing")
