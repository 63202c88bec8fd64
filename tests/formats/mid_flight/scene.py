"""What happens to the jobs after the worker has died, the same under the code that wrote them and under today's."""

from pathlib import Path

from inturn.testing import TestApp
from tests.formats import stored
from tests.formats.mid_flight.app import REOPENED, build

FOLDER = Path(__file__).parent


def reopened(fixture, attempts):
    test = TestApp(build(attempts), now=REOPENED)
    stored.load(test._harness.broker, stored.read(FOLDER / fixture))
    return test


def go_on(test, before, after):
    """Answer the callbacks, let every wait pass and resume the dead letter. The lists hold the attempts."""
    test.deliver("vendor", "called_back-late", "late answer")
    for name in "abc":
        test.advance("1m")
        given = [each["what"].split() for each in before + after if each["what"].startswith(f"give {name} ")]
        # To the serial that the vendor was given first.
        test.deliver("vendor", given[0][2], f"answer {name}")
    test.advance("12h")
    test.retry("resumable", "1", resume=True)
    test.advance("1m")
