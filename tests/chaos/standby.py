"""`python -m tests.chaos.standby APP [OPTIONS]` does a worker's imports, and becomes one given a URL and tags."""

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
    if words := sys.stdin.readline().split():
        os.environ["INTURN_URL"], *tags = words
        os.environ["CHAOS_TAGS"] = " ".join(tags)
        sys.argv += [f"--tag={tag}" for tag in tags]
        sys.argv.insert(1, "worker")
        runpy.run_module("inturn", run_name="__main__")
