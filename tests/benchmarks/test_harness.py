import asyncio
import os
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest

from bench.cases.end_to_end import over_http
from bench.contenders import CONTENDERS
from bench.contenders.sending import in_key_order
from bench.producer import Progress, TimedJobs
from bench.recorder import ROW
from bench.servers import Server
from bench.trial import BASELINE, Trial
from bench.workload import WARM_UP_KEYS, Workload
from inturn.loadtest.app_spec import AppSpec
from inturn_topology import DEFAULT_PARTITIONS, partition_of

FLEET = Workload("upgrade", keys=10, jobs_per_key=5, order="key by key")


def test_the_warm_up_reaches_every_partition():
    assert len({partition_of(str(job.key), DEFAULT_PARTITIONS) for job in FLEET.warm_up()}) == DEFAULT_PARTITIONS


@pytest.mark.parametrize("order", ["key by key", "round-robin"])
async def test_senders_work_side_by_side_but_never_on_one_key(order):
    sending, sent, most = set(), [], 0

    async def send(job):
        nonlocal most
        assert job.key not in sending
        sending.add(job.key)
        most = max(most, len(sending))
        for _ in range(FLEET.jobs_per_key - job.place):  # a later job would be quicker
            await asyncio.sleep(0)
        sending.remove(job.key)
        sent.append(job)

    await in_key_order(iter(replace(FLEET, order=order).jobs()), [send] * 30)

    assert sorted(sent, key=lambda job: job.key) == FLEET.jobs()
    assert most == FLEET.keys


def test_a_producer_stays_within_its_lead_until_its_time_is_up(tmp_path):
    rows = (WARM_UP_KEYS + 3) * FLEET.steps_per_job
    (record := tmp_path / "record").write_bytes(ROW.pack(1, 0, 0, 1, 1) * rows + bytes(ROW.size * 1000))
    jobs = TimedJobs(replace(FLEET, lead=10), 0.5, Progress(record, FLEET.steps_per_job))

    assert len(list(islice(jobs, FLEET.size))) == 3 + 10 + 1


def test_a_run_over_http_counts_every_job_but_the_warm_up(broker, app_name, tmp_path):
    server, app = Server(broker.url, os.getpid(), ""), AppSpec(name=app_name, partitions=2)
    trial = Trial("http-fleet", CONTENDERS[0], Path(sys.executable), server, tmp_path, 1, 60, BASELINE, app)

    figures = over_http("post", FLEET, trial)

    assert (figures["finished"], figures["repeats"], figures["order_faults"]) == (FLEET.size, 0, 0)
    assert figures["seconds"] > 5 * 3 * 0.02
    assert figures["worker_us"] > 0
