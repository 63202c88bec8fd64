"""Stops batches in mid-flight and finishes them elsewhere, as on another Python. A file has a batch on each line."""

import json
import random
from datetime import datetime
from functools import partial

from inturn.wire.envelope import Message, Properties
from tests.replay.batches import MOST_CRASHES, STORM, Action, Batch
from tests.replay.judge import from_json, to_json


def _batch(number):
    # The stop is a crash too.
    return Batch(number, MOST_CRASHES - 1)


def save(number):
    batch, cut = _batch(number), random.Random(f"cut {number}").randrange(STORM // 4, STORM * 3 // 4) + 0.25
    with batch.open() as test:
        batch.storm(test, [fault for fault in batch.faults if fault.at < cut])
        batch.advance_to(test, cut)
        queues = test._harness.broker.queues.items()
        return json.dumps(
            {
                "number": number,
                "cut": cut,
                "now": test.now.isoformat(),
                "queues": {name: list(map(_line, each.messages)) for name, each in queues if each.arguments},
                "actions": batch.actions,
                "stops": batch.stops,
                "trails": {seed: list(map(to_json, trail)) for seed, trail in batch.trails.items()},
            }
        )


def resume(line):
    """The batch and its verdicts."""
    saved = json.loads(line)
    batch = _batch(saved["number"])
    batch.actions = [Action(*action) for action in saved["actions"]]
    batch.stops = {int(seed): stop for seed, stop in saved["stops"].items()}
    batch.trails.update({int(seed): list(map(from_json, trail)) for seed, trail in saved["trails"].items()})
    with batch.open(datetime.fromisoformat(saved["now"]), partial(_fill, saved["queues"])) as test:
        batch.storm(test, [fault for fault in batch.faults if fault.at >= saved["cut"]])
        return batch, batch.judge(test)


def _fill(queues, test):
    broker = test._harness.broker
    for queue, lines in queues.items():
        for message in map(_message, lines):
            if ".delay." in queue:
                broker.publish(message._replace(exchange=queue))
            else:
                broker.queue(queue).put(message)


def _line(message):
    properties = message.properties._replace(headers=dict(message.properties.headers))
    return [message.key, message.body.decode("latin-1"), properties._asdict()]


def _message(line):
    key, body, properties = line
    return Message("", key, body.encode("latin-1"), Properties(**properties))
