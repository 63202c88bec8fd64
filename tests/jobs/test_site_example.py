from collections import Counter

from examples import site_upgrade
from inturn.testing import TestApp


def test_the_site_example_waits_for_approval_keeps_its_limits_and_remembers():
    with TestApp(site_upgrade.app) as test:

        def upgrade(version):
            return test.submit(site_upgrade.upgrade_site.with_args(version), key="ams")

        def flashes():
            return [run for run in test.steps if run.step == "flash"]

        assert upgrade("1-bad").outcome().state == "failed"
        job = upgrade("2")
        test.advance("1d")
        assert [run.key for run in flashes()] == ["ams-access-1"] * 2

        job.signal("approve", {"by": "ann"})
        test.advance("500ms")
        assert Counter(run.key.split("-")[1] for run in flashes()[2:]) == {"access": 4, "core": 1}
        assert (len(job.result()["upgraded"]), job.result()["failed"]) == (9, [])

        again = upgrade("2")
        again.signal("approve")
        assert (again.result(), len(flashes())) == ({"upgraded": [], "failed": []}, 10)
