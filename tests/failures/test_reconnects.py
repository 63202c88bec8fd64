import asyncio

from tests.failures.rig import results
from tests.support.signals import PATIENCE


async def test_a_worker_keeps_dialling_a_load_balancer_that_accepts_and_hangs_up(rig, proxy):
    # Whether the hang-up comes before or after the first read is a race, so there are many.
    hang_ups = asyncio.Semaphore(0)

    def hang_up(_reader, writer):
        writer.close()
        hang_ups.release()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as balancer:
        dead_end = f"amqp://127.0.0.1:{balancer.sockets[0].getsockname()[1]}/"
        proxy.refuse()
        worker = await rig.worker(",".join([*[dead_end] * 30, proxy.url]), wait=False)
        async with asyncio.timeout(PATIENCE):
            for _ in range(100):
                await hang_ups.acquire()

        proxy.restore()

        assert await results(await rig.submit("key", "a")) == [[worker.pid]]
