"""Jobs under limits and on tagged workers, and the judge of what their steps recorded.

Their steps write:
    limited KEY RACK TAG TAGS TOKEN TIME   an attempt begins on a worker that has TAGS
    unlimited TOKEN
The submitter writes:
    limited_sent KEY
    limited_ended KEY
"""

import asyncio
from collections import deque

from tests.chaos.records import now

KEY = "limited-"
EVERY = 50
RACKS = 3
PER_RACK = 2
RATE = 20
# The first host has both, and the next two lack one each.
SITES = ("site-0", "site-1")
# A step reads the clock just after its attempt has been counted as begun.
_JITTER_MS = 20


def tags_of(host):
    return [tag for number, tag in enumerate(SITES) if number != host - 1]


def add_to(app, record, tags, new_token):
    rack, provider = app.limit("rack", concurrency=PER_RACK, by="rack"), app.limit("provider", rate=f"{RATE}/s")

    @app.step(limits=[provider])
    async def call(key: str, rack: int, site: str) -> None:
        record("limited", key, rack, site, tags(), token := new_token(), now())
        try:
            await asyncio.sleep(0.1)
        finally:
            record("unlimited", token)

    @app.job(limits=[rack], on="{site}")
    async def limited(key: str, rack: int, site: str) -> None:
        await call(key, rack, site)


class Judge:
    """A step that never ends was killed, so only one that does end proves that it was at work all along."""

    def __init__(self, report):
        self._report = report
        self._begun = deque(maxlen=RATE)
        self._open = {}
        self._beside = {}

    def began(self, key, rack, tag, tags, token, time):
        if tag not in tags:
            self._report("on the wrong worker", f"{key} needs {tag}, but ran on one with {tags}")
        if len(self._begun) == RATE and time - self._begun[0] < 1000 - _JITTER_MS:
            self._report("limit exceeded", f"{key} was attempt {RATE + 1} in {time - self._begun[0]} ms")
        self._begun.append(time)
        self._open[token] = rack
        # For each beginning: those that were open then, and how many of them have ended since.
        self._beside[token] = key, {other for other, its in self._open.items() if its == rack and other != token}, []

    def ended(self, token):
        del self._open[token]
        for begun, (key, others, proven) in list(self._beside.items()):
            if token in others:
                others.remove(token)
                proven.append(token)
                if len(proven) == PER_RACK:
                    self._report("limit exceeded", f"{key} began while {proven} were at work in its rack")
            if not others:
                del self._beside[begun]
