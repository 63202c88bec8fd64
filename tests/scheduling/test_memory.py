"""The budget, and what it holds back."""

import pytest

from inturn.wire.internal import Report, Suspend
from inturn.worker import Settings
from inturn.worker.memory import available_memory, memory_budget
from tests.machine.driver import Driver


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/", {"memory.max": 500}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 500}),
        ("5:cpu:/x\n4:memory:/docker/id", {"memory/memory.limit_in_bytes": 500}),
    ],
    ids=["container", "service", "version 1"],
)
def test_the_limit_of_a_control_group_is_the_memory_there_is(tmp_path, groups, limits):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_memory(tmp_path) == 500


def test_a_budget_is_a_size_with_a_unit():
    assert [memory_budget(size) for size in ("1GB", "512 MiB", "64mb")] == [10**9, 2**29, 64_000_000]
    for bad in ("lots", "512", -1):
        with pytest.raises(ValueError, match="memory"):
            Settings(memory=bad)


def test_sleeping_jobs_block_no_other_job_even_once_they_fill_their_budget():
    driver = Driver(memory=1_000_000)
    for number in range(500):
        driver.receive(f"k{number}", {"job": "plain"})
        driver.start(1)
        for launch in driver.commit().launches:
            report = Report(launch.fence, 1, suspend=Suspend("waiting", "sleeping", driver.now + 10**9))
            driver.machine.handle_internal(launch.key, report, driver.now)
    assert 300 < len(driver.launches) < 350
    assert driver.machine.wants_jobs
    driver.receive("other", {"job": "careful"})
    driver.start(5)
    assert [launch.key for launch in driver.commit().launches] == ["other"]
