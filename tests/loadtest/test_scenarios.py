import json
import signal

import psutil
import pytest

from inturn.loadtest import scenarios
from inturn.loadtest.options import Options
from inturn.loadtest.report import html_report
from inturn.loadtest.run import ProgressListener, run
from tests.support.processes import Processes


def left_behind(management, app):
    return management.queues(f"{app}.") + management.exchanges(f"{app}.")


@pytest.mark.parametrize(
    ("scenario", "given"),
    [
        ("delays", {"keys": 20, "rate": 200, "duration": 0.5, "delay": 0.5}),
        ("campaign", {"keys": 100}),
        ("callbacks", {"rate": 200, "duration": 0.5}),
    ],
)
async def test_a_scenario_finishes_its_work_and_leaves_nothing(broker, management, scenario, given):
    result = await run(Options.of(scenario, partitions=1, payload=100, **given), broker.url)

    assert result.passed, result.summary
    assert result.check["finished"] == result.samples[-1].finished == 100
    assert bool(result.latency_ms) == (scenario != "campaign")
    assert "<svg" in html_report(result)
    assert not left_behind(management, result.app)


def test_the_command_runs_a_fleet_and_writes_its_reports(broker, tmp_path):
    options = "--keys 10 --skew 1 --rate 100/s --duration 500ms --step-time 1ms --workers 2 --partitions 2"
    with Processes() as processes:
        command = processes.inturn("loadtest", "fleet", *options.split(), "--url", broker.url, "--out", tmp_path)
        assert command.wait(150) == 0, command.output

    assert "Passed: all 50 jobs finished, in order" in command.output
    assert "of 50 finished" in command.output
    page, data = (next(tmp_path.glob(f"*.{kind}")).read_text() for kind in ("html", "json"))
    assert json.loads(data)["check"]["finished"] == 50
    assert page.count("<svg") == 5
    assert not any(outside in page + data for outside in ("src=", "href=", "://"))


async def test_a_run_with_reordered_and_lost_jobs_fails(broker, monkeypatch):
    request = scenarios.FleetScenario._request
    # Jobs 0 and 1 change places, and job 3 is sent again in place of job 4.
    sabotage = {0: 1, 1: 0, 4: 3}
    monkeypatch.setattr(
        scenarios.FleetScenario, "_request", lambda self, n, text: request(self, sabotage.get(n, n), text)
    )
    options = Options.of("fleet", keys=1, rate=50, duration=0.1, step_time=0.001, partitions=1, patience=120)

    class GivesUpOnceAllHaveRun(ProgressListener):
        def progress(self, sample, total):
            if sample.finished == total:
                object.__setattr__(options, "patience", 0)

    result = await run(options, broker.url, listener=GivesUpOnceAllHaveRun())

    assert not result.passed
    assert [result.check[name] for name in ("lost", "order_faults", "repeats")] == [1, 2, 3]
    assert result.summary.startswith("Failed")
    assert 'class="summary"' in html_report(result)


def test_ctrl_c_leaves_no_worker_or_queue(broker, management, tmp_path):
    options = "--rate 10 --duration 10m --partitions 1"
    with Processes() as processes:
        command = processes.inturn("loadtest", *options.split(), "--url", broker.url, "--out", tmp_path)
        command.wait_until(lambda: " sent, " in command.output, patience=150)
        app, (worker,) = command.output.split('"')[1], psutil.Process(command.pid).children()
        assert left_behind(management, app)

        command.send(signal.SIGINT)
        command.wait_until(lambda: "Tidying up" in command.output)
        command.send(signal.SIGINT)

        assert command.wait() in (130, -signal.SIGINT), command.output
    assert not worker.is_running()
    assert not left_behind(management, app)
