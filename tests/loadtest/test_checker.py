import asyncio
import time
from collections import Counter

import pytest

from inturn import InvalidRequest
from inturn.loadtest.checker import CheckResult, Record, Step, Tally, check_steps
from inturn.loadtest.options import Options
from inturn.loadtest.pacing import pace
from inturn.loadtest.recorder import ROW
from inturn.loadtest.scenarios import draw_keys
from tests.support.signals import PATIENCE

DUE = {(0, 0): 10, (0, 1): 10, (1, 0): 10}
A1, A2, B1, B2 = Step(0, 0, 0, 10, 11), Step(0, 0, 1, 12, 13), Step(0, 1, 0, 14, 15), Step(0, 1, 1, 16, 17)
OTHER_KEY = [Step(1, 0, 0, 10, 15), Step(1, 0, 1, 15, 20)]


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        ([A1, A2, B1, B2], {}),
        ([A1, Step(0, 0, 0, 11, 12), A2, B1, B2], {"repeats": 1}),
        ([A1, A2, B1], {"finished": 2}),
        ([B1, B2], {"finished": 2, "order_faults": 1}),
        ([A1, A2._replace(ended=14.5), B1, B2], {"order_faults": 1}),
        ([A1._replace(began=18, ended=19), A2._replace(began=20, ended=21), B1, B2], {"order_faults": 1}),
        ([A1, A2, B1, B2, Step(0, 0, 1, 18, 19)], {"order_faults": 1, "repeats": 1}),
        ([A1._replace(began=9.99), A2, B1, B2], {"early": 1}),
        ([A1, A2, B1, B2, Step(5, 0, 0, 10, 11)], {"strays": 1}),
    ],
    ids=["clean", "repeat", "lost step", "lost job", "overlap", "swap", "late repeat", "early", "stray"],
)
def test_the_checker_finds_each_fault(tmp_path, steps, found):
    record = Record(tmp_path / "record", 6)
    with record.path.open("r+b") as file:
        file.writelines(ROW.pack(*step) for step in reversed(steps + OTHER_KEY))

    checked = check_steps(record.steps(), DUE, steps_per_job=2)

    assert checked == CheckResult(**{"expected": 3, "finished": 3} | found)
    assert checked.passed == (found.keys() <= {"repeats"})


def test_a_campaign_that_misses_somebody_fails(tmp_path):
    tally = Tally(tmp_path / "tally", 4)
    tally.path.write_bytes(bytes([1, 0, 3, 1]))
    assert (tally.check().lost, tally.check().repeats, tally.check().passed) == (1, 2, False)


async def test_load_is_sent_on_time_while_nothing_is_answered():
    sent, all_sent, start = {}, asyncio.Event(), time.time()

    async def send(batch):
        sent.update(dict.fromkeys(batch, time.time()))
        if len(sent) == 50:
            all_sent.set()
        await all_sent.wait()

    await asyncio.wait_for(pace(50, 500, start, send), PATIENCE)
    assert list(sent) == list(range(50))
    assert all(at >= start + number / 500 - 1e-4 for number, at in sent.items())


def test_skew_favours_the_first_keys():
    even, skewed = (Counter(draw_keys(10, skew, 10_000)) for skew in (0, 1))
    assert max(even.values()) < 1.2 * min(even.values())
    assert skewed[0] == pytest.approx(10 * skewed[9], rel=0.2)


@pytest.mark.parametrize(
    "given",
    [
        {"keys": 0},
        {"skew": float("nan")},
        {"delay": 1},
        {"rate": 1e9},
        {"payload": 10**6, "rate": 10**4},
        {"duration": 0},
        {"workers": 17},
    ],
)
def test_a_bad_option_is_named(given):
    with pytest.raises(InvalidRequest, match=next(iter(given))):
        Options.of("fleet", **given)
