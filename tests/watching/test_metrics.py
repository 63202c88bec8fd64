import json
import re
from pathlib import Path

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from inturn import Context, Fail, Retry
from inturn.http.probes import worker_probes
from tests.support.diverging import Diverging
from tests.support.signals import PATIENCE, eventually, reaches

ROOT = Path(__file__).parents[2]


class Scrape:
    def __init__(self, response):
        self.text = response.raise_for_status().text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the samples that have these labels, or None if there are none."""
        values = [s.value for s in self.samples if s.name == f"inturn_{name}" and labels.items() <= s.labels.items()]
        return sum(values) if values else None


def probes_of(worker):
    return httpx.AsyncClient(transport=httpx.ASGITransport(worker_probes(worker)), base_url="http://worker")


def shipped_queries():
    groups = yaml.safe_load((ROOT / "monitoring/alerts.yml").read_text())["groups"]
    panels = json.loads((ROOT / "monitoring/grafana-dashboard.json").read_text())["panels"]
    alerts = [rule["expr"] for group in groups for rule in group["rules"]]
    return alerts + [target["expr"] for panel in panels for target in panel["targets"]]


async def test_metrics_count_what_happened_and_cover_what_the_alerts_and_grafana_ask_for(
    app, workers, client, serve_api, token
):
    @app.step(retry=Retry(attempts=2, backoff="1h", max_backoff="1h"))
    async def flash(key: str):
        if key == "secret-offline":
            raise OSError("no route")
        if key == "secret-broken":
            raise Fail("no space")

    @app.job
    async def upgrade(ctx: Context):
        await flash(ctx.key)

    worker = await workers.start(app, concurrency=7)
    probes = probes_of(worker)
    await client.pause("secret-paused")
    await client.submit("upgrade", key="secret-paused")
    await client.submit("upgrade", key="secret-later", delay="1h")
    for name, key, state in [
        ("upgrade", "secret-1", "succeeded"),
        ("upgrade", "secret-2", "succeeded"),
        ("upgrade", "secret-broken", "failed"),
        ("upgrade", "secret-offline", "retrying"),
        ("secret-typo", "secret-3", "failed"),
    ]:
        await reaches(await client.submit(name, key=key), state)

    async with probes, httpx.AsyncClient(base_url=await serve_api(app), trust_env=False) as http:
        http.timeout = PATIENCE
        await http.get("/v1/keys/secret-1", headers={"Authorization": f"Bearer {token}"})
        await http.get("/v1/keys/secret-2")

        async def scrape_with_both_letters():
            scrape = Scrape(await http.get("/metrics"))
            return scrape if scrape("dead_letters") == 2 else None

        of_api, of_worker = await eventually(scrape_with_both_letters), Scrape(await probes.get("/metrics"))

    finished = {
        s: of_worker("jobs_finished_total", job_name="upgrade", state=s) for s in ("succeeded", "failed", "expired")
    }
    assert finished == {"succeeded": 2, "failed": 1, "expired": 0}
    assert of_worker("jobs_finished_total", job_name="(unknown)") == 1
    assert [of_worker("jobs", state=state) for state in ("queued", "scheduled", "retrying", "running")] == [1, 1, 1, 0]
    assert of_worker("retries_total", job_name="upgrade", step="flash") == 1
    assert of_worker("step_duration_seconds_count", step="flash") == 4
    assert of_worker("run_duration_seconds_bucket", job_name="upgrade", le="3600.0") == 4
    assert of_worker("start_delay_seconds_count", job_name="upgrade") == 4
    assert [of_worker(name) for name in ("paused_keys", "worker_slots", "worker_partitions")] == [1, 7, 2]
    assert [of_api(name) for name in ("broker_up", "workers", "partitions_unowned")] == [1, 1, 0]
    assert of_api("http_requests_total", route="/v1/keys/{key}", status="200") == 1
    assert of_api("http_requests_total", route="(none)", status="401") == 1
    assert "secret" not in of_worker.text + of_api.text

    samples = [sample for sample in of_worker.samples + of_api.samples if sample.name.startswith("inturn_")]
    exported, queries = {sample.name for sample in samples}, "\n".join(shipped_queries())
    asked_for = set(re.findall(r"inturn_\w+", queries))
    assert asked_for and asked_for <= exported
    labels = re.findall(r"(\w+)(?:=~?|!=|!~)\"", queries) + re.findall(
        r"\w+", " ".join(re.findall(r"by \((.*?)\)", queries))
    )
    assert set(labels) <= {label for sample in samples for label in sample.labels}
    documented = set(re.findall(r"`(inturn_\w+)`", (ROOT / "docs/monitoring.md").read_text()))
    documented -= {"inturn_worker_runners", "inturn_runner_deaths_total"}  # Only a worker with runners has these.
    assert documented == {re.sub(r"_(bucket|count|sum)$", "", name) for name in exported if "_created" not in name}


async def test_probes_and_metrics_tell_when_the_workers_or_the_broker_are_away(app, workers, client, serve_api, proxy):
    @app.job
    async def ping():
        pass

    await client.submit_many({"job": "ping", "key": key} for key in "abc")
    async with httpx.AsyncClient(base_url=await serve_api(app, proxy.url), trust_env=False, timeout=PATIENCE) as http:

        async def api_scrape_where(name, value):
            scrape = Scrape(await http.get("/metrics"))
            return scrape if scrape(name) == value else None

        alone = await eventually(lambda: api_scrape_where("jobs_unread", 3))
        assert [alone("broker_up"), alone("workers"), alone("partitions_unowned")] == [1, 0, 2]

        worker = await workers.start(app, proxy.url)
        async with probes_of(worker) as probes:
            assert (await probes.get("/readyz")).status_code == 200
            proxy.refuse()
            await eventually(lambda: not worker.ready.is_set())
            assert [(await probes.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            assert Scrape(await probes.get("/metrics"))("worker_connected") == 0
            assert (await eventually(lambda: api_scrape_where("broker_up", 0)))("workers") is None

            proxy.restore()
            await worker.balanced()
            worker.stop()
            assert (await probes.get("/readyz")).json() == {"status": "stopping"}


async def test_diverged_jobs_are_counted_until_they_end(app, workers, client):
    diverging = Diverging(app, workers, client)
    first, _ = await diverging.jobs("sw-1", "sw-2")
    async with probes_of(diverging.worker) as probes:
        assert Scrape(await probes.get("/metrics"))("jobs_diverged") == 2
        await first.cancel(force=True)
        await first.outcome(PATIENCE)
        scrape = Scrape(await probes.get("/metrics"))
    assert (scrape("jobs_diverged"), scrape("paused_keys")) == (1, 1)
