"""A broker that restarts, raises alarms, times consumers out, or speaks TLS. One serves all these tests."""

import asyncio
import itertools
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import aio_pika
import pytest
import trustme

from inturn import BrokerError, BrokerRefused, Client, SubmitTimeout
from inturn.dev.broker import EmbeddedBroker
from inturn_topology.declare import SETTLE_SECONDS
from tests.failures.rig import exit_code, results, rigged, undisturbed
from tests.support.management import Management
from tests.support.proxy import Proxy
from tests.support.signals import PATIENCE, eventually, reaches

pytestmark = [pytest.mark.xdist_group("failing-broker"), pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, issued in {
        "broker": authority.issue_cert("127.0.0.1"),
        "client": authority.issue_cert("client.test"),
        "stranger": trustme.CA().issue_cert("client.test"),
    }.items():
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.fixture(scope="module")
def module_broker(certificates):
    config = [
        "consumer_timeout = 1000",
        f"ssl_options.cacertfile = {certificates / 'ca.pem'}",
        f"ssl_options.certfile = {certificates / 'broker.pem'}",
        f"ssl_options.keyfile = {certificates / 'broker.key'}",
        "ssl_options.verify = verify_peer",
        "ssl_options.fail_if_no_peer_cert = false",
    ]
    with EmbeddedBroker(config=config) as started:
        yield started


@pytest.fixture
def node(module_broker):
    """Running, even if the test before failed while it was down."""
    return module_broker.start()


@pytest.fixture
async def rig(request, node, tmp_path):
    settle = getattr(request, "param", 0)
    async with rigged(node.url, tmp_path, settle=settle) as ready:
        yield ready
    if node.running:
        with Management(node.management_url) as management:
            management.delete_prefixed(f"{ready.name}.")


async def test_a_restart_interrupts_no_step_and_what_was_unconfirmed_is_resent_in_order_and_runs_once(node, rig):
    worker = await rig.worker()
    running = [await rig.submit("through", "hold", "b"), await rig.submit("during", "hold-down", "b")]
    await rig.begun("through")
    await rig.begun("during", "hold-down")
    names = [f"job-{number}" for number in range(20)]

    with Proxy(node.url) as route:
        async with Client(rig.name, route.url, timeout=4 * PATIENCE) as client:

            def submit(name):
                return asyncio.create_task(client.submit("steps", key="resent", args={"names": [name]}))

            await submit(names[0])
            # These reach the broker and run, but their confirms never arrive. The rest meet no broker at all.
            route.blackhole(replies_only=True)
            submits = [submit(name) for name in names[1:10]]
            await rig.sees("resent", step=names[9], event="end")
            await asyncio.to_thread(node.stop)
            route.drop()
            route.restore()
            submits += [submit(name) for name in names[10:]]
            rig.open("hold-down")
            await rig.sees("during", event="end")
            assert not any(each.done() for each in submits)
            await asyncio.to_thread(node.start)
            await results(*await asyncio.gather(*submits))

    await rig.even(worker)
    rig.open()
    await results(*running)
    assert rig.story("through") == undisturbed("hold", "b")
    assert rig.story("during") == undisturbed("hold-down", "b")
    assert rig.story("resent") == undisturbed(*names)


@pytest.mark.parametrize("rig", [SETTLE_SECONDS], indirect=True, ids=["settled"])
async def test_delays_and_sleeps_survive_a_kill_of_worker_and_broker_and_never_end_early(node, rig):
    victim = await rig.worker(lease="3s")
    await rig.even(victim)
    start = datetime.now(UTC)
    # Over 16 s, a body waits in a delay queue and not in the journal.
    due = {name: start + timedelta(seconds=s) for name, s in {"third": 18, "first": 5, "second": 6}.items()}
    delayed = [await rig.submit("delayed", name, at=at) for name, at in due.items()]
    sleeper = await rig.client.submit("sleeper", key="sleeper", args={"seconds": 15})
    behind = await rig.submit("sleeper", "behind")
    far = await rig.submit("far", "never", delay="300d")
    await reaches(far, "scheduled")
    await rig.sees("sleeper", event="end", step="before")
    await eventually(lambda: _has_left(sleeper, "running"))

    victim.kill()
    await asyncio.to_thread(node.kill)
    await asyncio.to_thread(node.start)
    await rig.worker()

    await results(*delayed, sleeper, behind)
    assert rig.path("delayed") == ["first", "second", "third"]
    assert all(each.time >= int(due[each.step].timestamp() * 1000) for each in rig.records("delayed"))
    assert rig.path("sleeper") == ["before", "after", "behind"]
    assert rig.records(step="after")[0].time >= rig.records(step="before")[-1].time + 15_000
    assert (await far.status()).state == "scheduled"


async def _has_left(job, state):
    return (await job.status()).state != state


async def test_in_an_alarm_submits_time_out_with_the_cause_and_afterwards_all_goes_on(node, rig):
    worker, numbers = await rig.worker(), itertools.count()
    await rig.even(worker)
    alarms = {
        "memory": ("set_vm_memory_high_watermark", "0.000001", "0.6"),
        "disk": ("set_disk_free_limit", "1000000GB", "100MB"),
    }
    for cause, (command, alarming, usual) in alarms.items():
        jobs, names = [await rig.submit(cause, f"hold-{cause}", "b")], []
        await rig.begun(cause, f"hold-{cause}")
        async with Client(rig.name, node.url, timeout="500ms") as impatient, asyncio.timeout(PATIENCE):
            await asyncio.to_thread(node.ctl, command, alarming)
            try:
                rig.open(f"hold-{cause}")
                error = ""
                while "alarm" not in error:
                    names.append(name := f"job-{next(numbers)}")
                    arguments = {"key": cause, "id": name, "args": {"names": [name]}}
                    try:
                        await impatient.submit("steps", **arguments)
                    except SubmitTimeout as timeout:
                        error = str(timeout)
                        # As the error advises. This one waits for the alarm to clear.
                        jobs.append(asyncio.ensure_future(rig.client.submit("steps", **arguments)))
                        await asyncio.sleep(0)
                assert cause in error
                assert not jobs[-1].done()
            finally:
                await asyncio.to_thread(node.ctl, command, usual)
        await results(jobs[0], *await asyncio.gather(*jobs[1:]))
        assert rig.story(cause) == undisturbed(f"hold-{cause}", "b", *names)


async def test_a_client_that_loses_its_connection_in_an_alarm_goes_on_afterwards(node, rig):
    await rig.even(await rig.worker())
    with Proxy(node.url) as proxy:
        async with Client(rig.name, proxy.url, timeout=PATIENCE) as client, asyncio.timeout(PATIENCE):
            await client.submit("steps", key="k", args={"names": ["before"]})
            await asyncio.to_thread(node.ctl, "set_disk_free_limit", "1000000GB")
            try:
                names, submits = ["before"], []
                while "alarm" not in (client.transport.session.obstacle or ""):
                    names.append(name := f"job-{len(names)}")
                    submits.append(asyncio.ensure_future(client.submit("steps", key="k", args={"names": [name]})))
                    await asyncio.wait(submits[-1:], timeout=0.1)
                await asyncio.to_thread(proxy.drop)
            finally:
                await asyncio.to_thread(node.ctl, "set_disk_free_limit", "100MB")
            await results(*await asyncio.gather(*submits))
    assert rig.story("k") == undisturbed(*names)


async def test_a_step_outlasts_the_brokers_consumer_timeout(node, rig):
    # The broker looks for overdue consumers once a minute.
    await asyncio.to_thread(node.ctl, "eval", "application:set_env(rabbit, channel_tick_interval, 200).")
    worker = await rig.worker(log_level="debug")
    job = await rig.submit("key", "hold", "b")
    await rig.begun("key")

    # A plain consumer that starts later is cut off, which shows that the timeout has passed and is in force.
    async with await aio_pika.connect(node.url) as connection:
        channel = await connection.channel()
        queue = await channel.declare_queue(f"{rig.name}.plain", durable=True, arguments={"x-queue-type": "quorum"})
        await channel.default_exchange.publish(aio_pika.Message(b""), queue.name)
        await queue.consume(asyncio.Queue().put)
        # From 4.3 the broker ends the consumer, and leaves its channel open.
        consumers = (await channel.get_underlay_channel()).consumers
        await eventually(lambda: channel.is_closed or not consumers)

    rig.open()
    await results(job)
    assert rig.story("key") == undisturbed("hold", "b")
    assert not worker.events("partition_lost")
    assert not worker.events("broker_refused")


def tls_url(node, **query):
    return f"{node.tls_url}?{urlencode(query)}"


async def connect(url):
    async with Client("any", url):
        pass


@pytest.mark.parametrize("query", [{}, {"no_verify_ssl": "false"}, {"no_verify_ssl": "0"}], ids=str)
async def test_amqps_refuses_an_unknown_authority(node, query):
    with pytest.raises(BrokerRefused, match=r"certificate .* is not trusted.*cafile="):
        await connect(tls_url(node, **query))


async def test_amqps_refuses_a_certificate_for_another_host(node, certificates):
    url = tls_url(node, cafile=certificates / "ca.pem")
    await connect(url)
    with pytest.raises(BrokerRefused, match=r"not valid for 'localhost'"):
        await connect(url.replace("127.0.0.1", "localhost"))


async def test_amqps_skips_the_check_only_when_told_to(node):
    await connect(tls_url(node, no_verify_ssl="true"))


async def test_amqps_presents_a_client_certificate(node, rig, certificates):
    def url_as(name):
        files = {"cafile": "ca.pem", "certfile": f"{name}.pem", "keyfile": f"{name}.key"}
        return tls_url(node, **{option: certificates / file for option, file in files.items()})

    with pytest.raises(BrokerError, match=r"(?i)certificate|unknown.ca"):
        await connect(url_as("stranger"))

    worker = await rig.worker(url_as("client"))
    async with Client(rig.name, url_as("client")) as client:
        # Far more than one TLS record, both ways.
        job = await client.submit("steps", key="key", args={"names": ["x" * 200_000]})
        assert await results(job) == [[worker.pid]]


async def test_a_worker_that_does_not_trust_the_broker_exits_and_says_why(node, rig):
    worker = await rig.worker(node.tls_url, wait=False)

    assert await exit_code(worker) != 0
    assert "is not trusted" in worker.output
    assert "Traceback" not in worker.output
