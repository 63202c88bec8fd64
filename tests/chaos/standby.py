"""`python -m tests.chaos.standby APP [OPTIONS]` does a worker's imports, and becomes one when given a URL on stdin."""

import importlib
import os
import runpy
import sys

if __name__ == "__main__":
    for module in ("inturn.cli.processes.worker", "inturn.worker.process", "uvloop", sys.argv[1].partition(":")[0]):
        importlib.import_module(module)
    print('{"event": "standby_ready"}')
    if url := sys.stdin.readline().strip():
        os.environ["INTURN_URL"] = url
        sys.argv.insert(1, "worker")
        runpy.run_module("inturn", run_name="__main__")
