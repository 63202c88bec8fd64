import asyncio
from contextlib import ExitStack

import pytest

from inturn_topology.declare import SETTLE_SECONDS
from tests.failures.rig import results, rigged, undisturbed
from tests.support.proxy import Proxy


@pytest.mark.timeout(400)
async def test_work_goes_on_when_the_node_that_a_worker_uses_dies(cluster, tmp_path):
    with ExitStack() as stack:
        routes = [stack.enter_context(Proxy(node.url)) for node in cluster.nodes]
        async with rigged(cluster.url, tmp_path, partitions=3, settle=SETTLE_SECONDS) as rig:
            worker, keys = await rig.worker(",".join(route.url for route in routes)), rig.key_per_partition()
            names = [f"job-{number}" for number in range(30)]
            jobs = [await rig.submit(key, "hold", "b") for key in keys]
            for key in keys:
                await rig.begun(key)
            doomed = next(node for node, route in zip(cluster.nodes, routes, strict=True) if route.connections)

            for number, name in enumerate(names):
                submits = asyncio.gather(*(rig.submit(key, name) for key in keys))
                if number == 10:
                    await asyncio.to_thread(doomed.kill)
                jobs += await submits
            await rig.even(worker)
            rig.open()
            await results(*jobs)

            assert [rig.story(key) for key in keys] == [undisturbed("hold", "b", *names)] * 3
