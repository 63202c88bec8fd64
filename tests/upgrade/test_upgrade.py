import pytest

from tests.upgrade.judge import Judge
from tests.upgrade.releases import NEW, OLD, NotInClone
from tests.upgrade.upgrade import SMALL, Upgrade


async def test_an_upgrade_under_load_loses_reorders_and_repeats_nothing(broker, app_name, tmp_path):
    try:
        upgrade = Upgrade(SMALL, broker, app_name, tmp_path)
    except NotInClone as error:
        pytest.skip(str(error))

    await upgrade.run()

    judge = upgrade.judge
    assert not judge.faults
    assert {"begun", "delayed", "sleeping", "waiting", "dead"} <= judge.crossed().keys()
    for work in ("steps under", "firings under", "items under", "results for a client of"):
        assert judge.counts[f"{work} format {OLD}"] and judge.counts[f"{work} format {NEW}"], work


def steps(id):
    given = [None, f"{id}0", f"{id}1"]
    return [
        record
        for index in range(3)
        for record in (["begin", NEW, "k", id, index, given[index], 0], ["end", NEW, "k", id, index, f"{id}{index}"])
    ]


@pytest.mark.parametrize(
    ("records", "faults"),
    [
        (steps("a") + steps("b"), set()),
        (steps("a") + steps("b")[:4], {"lost"}),
        (steps("b") + steps("a"), {"reordered"}),
        (steps("a")[:2] + steps("a") + steps("b"), {"repeated"}),
        (steps("a")[:2] + steps("b") + steps("a")[2:], {"overlapping"}),
        ([*steps("a"), *steps("b"), ["item", NEW, 0]], {"repeated"}),
        ([*steps("a"), *steps("b"), ["item", NEW, 2]], {"lost"}),
        ([*steps("a"), *steps("b"), ["heard", OLD, "k", "a", "b2"]], {"wrong result"}),
    ],
)
def test_the_judge_names_each_fault(records, faults):
    judge = Judge()
    judge.read([*(["sent", OLD, "k", id, "plain", 0, 0] for id in "ab"), ["item", OLD, 0], *records])
    judge.conclude(audience=1)
    assert judge.faults.keys() == faults
