import asyncio
import subprocess
import sys

PROGRAM = """
from gevent import monkey
monkey.patch_all()
import asyncio, sys, gevent
from inturn import ResultTimeout, SyncClient

with SyncClient(*sys.argv[1:]) as client:
    never = client.submit("echo", key="held", args={"n": 0}, delay="1h")
    with gevent.Timeout(0.1, False):
        never.result()
        sys.exit("It ended.")
    try:
        never.result(timeout=0.1)
    except ResultTimeout:
        print("raised")
    calls = [gevent.spawn(lambda n=n: client.submit("echo", key=n, args={"n": n}).result()) for n in range(200)]
    print([call.get() for call in calls] == list(range(200)))
    print(asyncio.run(asyncio.sleep(0, "no loop was running")))
"""


async def test_greenlets_share_a_client_and_can_be_timed_out(app, workers, broker):
    @app.job
    async def echo(n: int) -> int:
        return n

    await workers.start(app)
    command = [sys.executable, "-c", PROGRAM, app.name, broker.url]
    ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    assert (ran.stdout.splitlines(), ran.stderr) == (["raised", "True", "no loop was running"], "")
