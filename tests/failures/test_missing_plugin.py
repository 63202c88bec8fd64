import pytest

from tests.failures.rig import APP
from tests.support.processes import Processes


@pytest.mark.own_broker(plugins=["rabbitmq_management"])
def test_a_broker_without_the_consistent_hash_plugin_is_refused_with_the_remedy(own_broker, tmp_path):
    env = {"RIG_APP": "plain", "RIG_PARTITIONS": 2, "RIG_FOLDER": tmp_path}
    env["INTURN_MANAGEMENT_URL"] = own_broker.management_url
    with Processes() as processes:
        worker = processes.worker(APP, own_broker.url, env=env, wait=False)

        assert worker.wait() != 0
    assert "rabbitmq-plugins enable rabbitmq_consistent_hash_exchange" in " ".join(worker.output.split())
    assert "Traceback" not in worker.output
