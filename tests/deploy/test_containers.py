"""What can be known about docker-compose.yml and the Dockerfile without an engine."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.brokers import CONTAINER_FILES, IMAGE

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
SERVICES = COMPOSE["services"]
BROKERS = {name: service for name, service in SERVICES.items() if "image" in service}
APPS = {name: service for name, service in SERVICES.items() if "build" in service}
DOCKERFILE = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines() if line]
SECRETS = ["RABBITMQ_PASSWORD", "RABBITMQ_COOKIE", "INTURN_TOKEN", "INTURN_SIGNING_KEY"]
WORKER_GRACE = 25


@pytest.fixture(scope="module")
def validate():
    if shutil.which("docker-compose"):
        compose = ["docker-compose"]
    elif shutil.which("docker") and not subprocess.run(["docker", "compose"], capture_output=True).returncode:
        compose = ["docker", "compose"]
    else:
        pytest.skip("Docker Compose is not installed")

    def run(secrets):
        env = {name: value for name, value in os.environ.items() if name not in SECRETS}
        return subprocess.run(
            [*compose, "--env-file", os.devnull, "--profile", "cluster", "config", "--quiet"],
            cwd=ROOT,
            env=env | dict.fromkeys(secrets, "0123abcd"),
            capture_output=True,
            text=True,
        )

    return run


def test_compose_accepts_the_file(validate):
    done = validate(SECRETS)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_refuses_to_start_without_a_secret(validate, missing):
    done = validate(set(SECRETS) - {missing})
    assert done.returncode != 0
    assert missing in done.stderr


def test_no_secret_has_a_default():
    for service in SERVICES.values():
        for name, value in service["environment"].items():
            if re.search("PASS|COOKIE|TOKEN|KEY", name):
                assert re.fullmatch(r"\$\{\w+:\?[^}]*\}", value), name
            assert set(re.findall(r"//\w+:([^@/]+)@", value)) <= {"${RABBITMQ_PASSWORD}"}, name


def test_ports_are_published_on_loopback_only_and_do_not_clash():
    published = [port.rpartition(":")[0] for service in SERVICES.values() for port in service.get("ports", [])]
    assert {address.partition(":")[0] for address in published} == {"127.0.0.1"}
    assert len(set(published)) == len(published)


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_checked_restarted_and_waits_for_health(name):
    service = SERVICES[name]
    assert service["healthcheck"]["test"]
    assert service["restart"] == "unless-stopped"
    assert all(need["condition"] == "service_healthy" for need in service.get("depends_on", {}).values())


@pytest.mark.parametrize("name", APPS)
def test_an_app_is_probed_on_the_port_it_serves(name):
    command = APPS[name]["command"]
    assert f":{command[command.index('--port') + 1]}/readyz" in APPS[name]["healthcheck"]["test"][-1]


def test_probes_and_metrics_can_be_reached_from_outside_their_container():
    for command in [json.loads("".join(DOCKERFILE[-1][1:])), *(app["command"] for app in APPS.values())]:
        assert ("--host", "0.0.0.0") in pairwise(command)


@pytest.mark.parametrize("name", APPS)
def test_an_app_knows_every_broker_of_its_profile(name):
    hosts = [urlsplit(url).hostname for url in APPS[name]["environment"]["INTURN_URL"].split(",")]
    profiles = APPS[name].get("profiles")
    assert hosts == [broker for broker, service in BROKERS.items() if service.get("profiles") == profiles]


@pytest.mark.parametrize("name", ["worker", "cluster-worker"])
def test_two_workers_run_and_get_their_whole_grace_period(name):
    assert SERVICES[name]["deploy"]["replicas"] == 2
    assert int(SERVICES[name]["stop_grace_period"].removesuffix("s")) > WORKER_GRACE


@pytest.mark.parametrize("name", BROKERS)
def test_a_broker_runs_the_image_and_files_that_the_tests_use(name):
    broker = BROKERS[name]
    mounted = {ROOT / COMPOSE["configs"][c["source"]]["file"]: c["target"] for c in broker["configs"]}
    assert [file for file in mounted if not file.is_file()] == []
    assert {ROOT / "rabbitmq" / file: to for file, to in CONTAINER_FILES.items()}.items() <= mounted.items()
    assert broker["image"] == IMAGE


@pytest.mark.parametrize("name", BROKERS)
def test_a_broker_keeps_its_data_when_its_container_is_replaced(name):
    assert BROKERS[name]["hostname"] == name
    assert BROKERS[name]["volumes"] == [f"{name}:/var/lib/rabbitmq"]


def test_the_cluster_nodes_know_each_other():
    peers = re.findall(r"rabbit@(\S+)", (ROOT / "rabbitmq/cluster.conf").read_text())
    assert peers == [service["hostname"] for service in BROKERS.values() if "profiles" in service]
    assert len(peers) == 3


def test_the_image_build_is_given_every_file_it_needs():
    copies = [words for words in DOCKERFILE if words[0] == "COPY" and not words[1].startswith("--from")]
    copied = {source for words in copies for source in words[1:-1]}
    assert [source for source in copied if not (ROOT / source).exists()] == []
    assert copied == set(re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()))

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = [project["project"]["readme"], *wheel["packages"], *wheel["force-include"]]
    assert {Path(source).parts[0] for source in needed} <= copied


def test_the_image_does_not_run_as_root():
    last_user_or_stage = [words for words in DOCKERFILE if words[0] in ("USER", "FROM")][-1]
    assert last_user_or_stage[0] == "USER"
    assert int(last_user_or_stage[1]) > 0
