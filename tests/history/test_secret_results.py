"""A secret that is masked in a step's result does not reach the archive through its job's."""

from inturn import App
from inturn.testing import TestApp
from inturn.wire.values.packing import MASK


def test_a_field_with_a_secret_name_is_masked_in_the_archived_result_of_a_job():
    app = App("fleet", partitions=1)

    @app.job
    async def rotate() -> dict:
        return {"user": "ann", "new": [{"api_key": "hunter22", "tokens_left": 3}]}

    with TestApp(app) as test:
        assert test.submit("rotate", key="sw").result()["new"][0]["api_key"] == "hunter22"
        [listed] = test.history().jobs
        for job in (listed, test.archived_job(listed.ref)):
            assert job.result == {"user": "ann", "new": [{"api_key": MASK, "tokens_left": 3}]}
