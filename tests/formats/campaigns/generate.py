"""Wrote the fixture in this folder with the last release of format 1, which is commit ac5efcd.

    PYTHONPATH=CHECKOUT/service:CHECKOUT/topology python -m tests.formats.campaigns.generate

It kills a worker in the middle of a campaign and of a rollout, and saves the queues and what had been sent.
"""

import json
from pathlib import Path
from unittest.mock import patch

from inturn.testing import TestApp
from inturn.wire.journal import FORMAT
from tests.formats import stored
from tests.formats.campaigns.app import START, build

FOLDER = Path(__file__).parent / "format-1"

if __name__ == "__main__":
    if FORMAT != 1:
        raise SystemExit("This fixture must be written by commit ac5efcd. Put its code first on PYTHONPATH.")
    sent = []
    with (
        patch("inturn.worker.worker.socket.gethostname", lambda: "host"),
        patch("inturn.recipes.campaigns.items.trace", repr),
        TestApp(build(sent), now=START) as test,
    ):
        for name in ("remind", "firmware"):
            test.wait(test.client.campaign(name).run({}))
        test.advance("11s")
        test._stage.kill()
        queues = test._stage.broker.queues.items()
        stored.write(FOLDER, {name: each.messages for name, each in queues if each.arguments and each.messages})
    (FOLDER / "sent.json").write_text(json.dumps(sent) + "\n")
