"""The manual's sample of a stream."""

import json
import re

from inturn import App, Context
from inturn.testing import TestApp
from tests.support.commands import ROOT


def test_a_second_render_of_a_key_does_not_get_the_first_ones_video():
    section = (ROOT / "docs/callbacks.md").read_text().partition("## Several callbacks for one call")[2]
    app = App("studio", partitions=1)
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], {"app": app, "Context": Context})
    with TestApp(app) as test:
        for url in ("first", "second"):
            job = test.submit("render_video", key="v")
            test.deliver("RENDER", f"v-{job.id}", json.dumps({"status": "done", "url": url}))
            assert job.result() == url
