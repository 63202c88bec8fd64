import asyncio
import re

import orjson
import pytest

from inturn.cli.processes.demo import report
from inturn.dev.demo.checker import check_devices
from inturn.dev.demo.devices import STEPS, Command, Device, Simulator
from tests.support.commands import Process, survivors
from tests.support.signals import eventually


def two_upgrades():
    return [Command(version, step, outcome="done") for version in (1, 2) for step in STEPS]


@pytest.mark.timeout(300)
def test_the_demo_kills_a_worker_passes_and_leaves_no_process(tmp_path):
    with Process(tmp_path / "log", "demo", "--devices", 30, "--upgrades", 2, cwd=tmp_path) as demo:
        demo.wait_for("Submitted")
        started = demo.descendants()
        assert demo.wait() == 0, demo.output
    assert survivors(started) == []
    workers = re.search(r"worker processes: (.*)\.", demo.output)[1].split(", ")
    # The one that is killed may be gone by the time the processes are listed.
    workers.remove(re.search(r"kill -9 (\d+)", demo.output)[1])
    assert len(workers) == 2 and set(workers) <= {str(process.pid) for process in started}
    assert "60 of 60 upgrades ended (1 failed)" in demo.output
    assert "PASS" in demo.output
    assert "\x1b" not in demo.output
    assert "Traceback" not in demo.output


@pytest.mark.timeout(300)
def test_ctrl_c_leaves_no_process(tmp_path):
    with Process(tmp_path / "log", "demo", "--devices", 5, "--upgrades", 100, cwd=tmp_path) as demo:
        demo.wait_for("Submitted")
        started = demo.descendants()
        assert demo.ctrl_c() == 130
    assert started
    assert survivors(started) == []
    assert "PASS" not in demo.output
    assert "Traceback" not in demo.output


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda seen: seen[3:] + seen[:3], "got drain of version 1 after restore of version 2"),
        (lambda seen: [seen[1], seen[0], *seen[2:]], "got drain of version 1 after flash of version 1"),
        (lambda seen: seen + seen[3:], "got drain of version 2 after restore of version 2"),
        (lambda seen: seen[:3], "never finished flash of version 2"),
        (lambda seen: [*seen[:5], Command(2, "restore", outcome="cut off")], "never finished restore of version 2"),
        (lambda seen: [], "never finished drain of version 1"),
    ],
)
def test_the_verdict_fails_on_a_reordered_or_lost_step(spoil, fault, capsys):
    assert report(check_devices({"good": Device(two_upgrades()), "bad": Device(spoil(two_upgrades()))}, 2)) == 1
    printed = capsys.readouterr().out
    assert f"bad {fault}." in printed
    assert "PASS" not in printed


def test_the_verdict_allows_retries_and_a_repeat_of_an_interrupted_step():
    seen = two_upgrades()
    seen[1:1] = [Command(1, "flash", outcome=outcome) for outcome in ("error", "cut off", "done")]
    result = check_devices({"sw": Device(seen)}, 2)
    assert (result.faults, result.repeated) == ([], 1)


async def test_a_device_notices_two_steps_at_once():
    simulator = Simulator(1, 1)
    async with await simulator.listen() as server:
        lines = [await asyncio.open_connection(*server.sockets[0].getsockname()) for _ in range(2)]
        for _, writer in lines:
            writer.write(orjson.dumps(["sw-001", 1, "flash", 0]) + b"\n")
        await eventually(lambda: len(simulator.devices["sw-001"].seen) == 2)
        for _, writer in lines:
            writer.close()
    assert check_devices(simulator.devices, 1).overlapping == ["sw-001 got flash of version 1 while busy."]
