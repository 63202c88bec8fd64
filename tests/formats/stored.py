"""A fixture is a folder with a file of JSON lines for each queue, one message a line."""

import json
from pathlib import Path

from inturn.wire.envelope import Message, Properties

FOLDER = Path(__file__).parent


def write(folder, queues):
    folder.mkdir()
    for queue, messages in queues.items():
        lines = []
        for message in messages:
            properties = message.properties._replace(headers=dict(message.properties.headers))._asdict()
            fields = {"key": message.key, "body": message.body.decode("latin-1")}
            lines.append(json.dumps(fields | {name: value for name, value in properties.items() if value}) + "\n")
        (folder / f"{queue}.jsonl").write_text("".join(lines))


def read(folder):
    return {path.stem: [_message(line) for line in path.read_text().splitlines()] for path in folder.glob("*.jsonl")}


def load(broker, queues):
    """Put what `read` gave into a broker in memory."""
    for queue, messages in queues.items():
        for message in messages:
            if ".delay." in queue:
                broker.publish(message._replace(exchange=queue))
            else:
                broker.queue(queue).put(message)


def _message(line):
    fields = json.loads(line)
    return Message("", fields.pop("key"), fields.pop("body").encode("latin-1"), Properties(**fields))
