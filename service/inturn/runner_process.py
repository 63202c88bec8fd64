"""The program of a runner process. Only the engine starts it."""

# ruff: noqa: E402

import io
import os
import sys
from typing import Any

import orjson
import uvloop

from inturn.wire.lazy_log import import_structlog_without_rich, log

import_structlog_without_rich()

from inturn.app.app import App
from inturn.loading import LoadError, load_app
from inturn.processes.child import RunnerChild, leave_signals_to_the_engine
from inturn.processes.pipe import RunnerSpec
from inturn.runner.failures import describe
from inturn.worker.logs import configure_logging
from inturn.worker.process import tune_gc


def main() -> None:
    leave_signals_to_the_engine()
    spec = RunnerSpec(**orjson.loads(sys.argv.pop()))
    os.environ.pop("PYTHONPATH", None)
    if spec.python_path is not None:
        os.environ["PYTHONPATH"] = spec.python_path
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What a step has printed must not be lost when this process is killed.
        sys.stdout.reconfigure(line_buffering=True)
    level: Any = spec.log_level
    configure_logging(level)
    try:
        app = load_app(spec.app)
    except LoadError as error:
        log.error("app_not_loaded", error=str(error))
        sys.exit(2)
    loop = uvloop.new_event_loop()
    serving = loop.create_task(_serve(spec, app))
    serving.add_done_callback(lambda _: loop.stop())
    while not serving.done():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:
            # asyncio lets these out of a task and out of the loop. Whatever awaits that task still gets the error.
            log.warning("task_tried_to_exit", error=describe(error))
    sys.exit(serving.result())


async def _serve(spec: RunnerSpec, app: App) -> int:
    child = RunnerChild(app, spec)
    pipe = await child.connect()
    tune_gc()
    try:
        await child.serve()
    except (Exception, SystemExit) as error:
        log.exception("lifespan_failed")
        pipe.call("failed", describe(error))
        return 1
    finally:
        await pipe.drain()
    return 0


if __name__ == "__main__":
    main()
