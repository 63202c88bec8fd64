"""`python -m tests.chaos.standby APP [OPTIONS]` does a worker's imports, and becomes one when given a URL on stdin."""

import importlib
import os
import runpy
import sys

if __name__ == "__main__":
    for module in ("inturn.cli.processes.worker", "inturn.worker.process", "uvloop", sys.argv[1].partition(":")[0]):
        importlib.import_module(module)
    # So little that most waiting jobs go through the overflow queues, a few to a lot.
    vars(importlib.import_module("inturn.machine.memory")).update(_MOST_QUEUED_BYTES=50_000)
    vars(importlib.import_module("inturn.machine.paging")).update(LOT_BYTES=2_000)
    print('{"event": "standby_ready"}')
    if url := sys.stdin.readline().strip():
        os.environ["INTURN_URL"] = url
        sys.argv.insert(1, "worker")
        runpy.run_module("inturn", run_name="__main__")
