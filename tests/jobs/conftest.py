import asyncio

import pytest

import inturn
from inturn import App, Fail


class Version:
    """One version of an app, with a step that leaves a trail. Versions made from one another share the trail."""

    def __init__(self, trail):
        self.app, self.trail = App("replayed", partitions=1), trail

        @self.app.step
        async def do(name: str, seconds: float = 0, failures: int = 0, final: bool = False) -> str:
            trail.append(name)
            await asyncio.sleep(seconds)
            if final:
                raise Fail("no")
            if inturn.current().attempt <= failures:
                raise OSError("again")
            return name

        self.do = do

    def job(self, function):
        return self.app.job(name="job")(function)

    def step(self, name):
        async def step(what: str = "") -> str:
            self.trail.append(f"{name} {what}".strip())
            return what

        return self.app.step(name=name)(step)

    def next(self):
        return Version(self.trail)


@pytest.fixture
def old():
    return Version([])


@pytest.fixture
def new(old):
    return old.next()
