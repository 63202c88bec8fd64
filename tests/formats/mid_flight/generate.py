"""Wrote the fixtures in this folder with the last release of format 1, which is commit ac5efcd.

    PYTHONPATH=CHECKOUT/service:CHECKOUT/topology python -m tests.formats.mid_flight.generate

It kills a worker with a job halfway through each shape, and saves the queues. Beside them go the attempts at
steps before that, and those that the same release makes when it goes on from there. It ran on Python 3.11
and on 3.14, because that release named the steps under `wait_for` differently from 3.12 on.
"""

import json
import sys
from unittest.mock import patch

from inturn.testing import TestApp
from inturn.wire.journal import FORMAT
from tests.formats import stored
from tests.formats.mid_flight.app import LONG, START, build
from tests.formats.mid_flight.scene import FOLDER, go_on, reopened

PLAIN = """
    gathered later_call_first grouped alike bounded gave_up nested pooled throttled retried retried_in_helper
    retried_whole caught polling dated called_back made_up_serial unanswered charged cancelled cancelled_in_helpers
    failed failed_in_helper succeeded_but_cleaning resumable
"""


def start_shapes(test):
    for job in PLAIN.split():
        test.submit(job, key=job, id="1")
    test.submit("raced", key="raced_step_won", id="1", args={"seconds": 1})
    test.submit("raced", key="raced_sleep_won", id="1", args={"seconds": LONG})
    for job in ("cancelled", "failed"):
        test.submit(job, key=f"{job}_backing_off", id="1", args={"backs_off": True})
    test.advance("1m")
    for name in ("first", "early"):
        test.deliver("vendor", f"called_back-{name}", f"{name} answer")
    for key in ("cancelled", "cancelled_in_helpers", "cancelled_backing_off"):
        test.job(key, "1").cancel()
    test.advance("9m")


def start_live_object(test):
    test.submit("live_object", key="live_object", id="1")
    test.advance("10m")


def write(fixture, start, finish=None):
    before, after = [], []
    with (
        patch("inturn.worker.worker.socket.gethostname", lambda: "host"),
        patch("inturn.runner.steps.trace", repr),
        patch("inturn.runner.execution.trace", repr),
        TestApp(build(before), now=START) as test,
    ):
        start(test)
        test._harness.kill()
        queues = test._harness.broker.queues.items()
        stored.write(
            FOLDER / fixture, {name: each.messages for name, each in queues if each.arguments and each.messages}
        )
    if finish:
        with reopened(fixture, after) as test:
            finish(test, before, after)
    lines = [json.dumps(each | {"when": "before"}) for each in before]
    lines += [json.dumps(each | {"when": "after"}) for each in after]
    text = "[\n" + ",\n".join(lines) + "\n]\n"
    (FOLDER / fixture / "attempts.json").write_text(text)


if __name__ == "__main__":
    if FORMAT != 1:
        raise SystemExit("These fixtures must be written by commit ac5efcd. Put its code first on PYTHONPATH.")
    write("shapes-{}.{}".format(*sys.version_info), start_shapes, go_on)
    if not (FOLDER / "live-object").exists():
        write("live-object", start_live_object)
