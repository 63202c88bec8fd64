import asyncio
import itertools
import json
from contextlib import asynccontextmanager

import pytest

from inturn import App, Client, Context, Fail
from inturn.admin.doctor import examine
from inturn.admin.resize import ResizeRefused, resize
from inturn.admin.resize.rebinding import next_move
from inturn.admin.resize.repartition import Repartitioning
from inturn.broker.admin import BrokerAdmin
from inturn.client.errors import AppNotFound
from inturn.machine import State
from inturn.machine.former_limiters import former_key
from inturn.machine.outcome_messages import read_bundle, write_bundle
from inturn.machine.state.waiters import Inquiry
from inturn.wire.envelope import Message, Outgoing
from inturn.wire.errors import InvalidRequest
from inturn.wire.journal import JournalError, read_changes, write_changes
from inturn.wire.permits import LIMITER_KEY, Ask, Need
from inturn.wire.submission import Job
from inturn_topology import TopologyError, partition_of
from inturn_topology.plan import Binding
from tests.support.management import path
from tests.support.signals import eventually, reaches

pytestmark = pytest.mark.usefixtures("logs")

KEYS = [f"sw-{n}" for n in range(24)]


def noting_app(name, partitions, trail):
    app = App(name, partitions=partitions)

    @app.job
    async def note(ctx: Context, number: int) -> int:
        trail.add((ctx.key, number))
        return number

    return app


class Traffic:
    """Numbered jobs for every key."""

    def __init__(self, client):
        self.rounds = 0
        self._client = client

    async def send(self, rounds=1):
        numbers = range(self.rounds, self.rounds + rounds)
        await self._client.submit_many({"job": "note", "key": k, "args": {"number": n}} for n in numbers for k in KEYS)
        self.rounds += rounds

    @asynccontextmanager
    async def flowing(self):
        async def flow():
            while not stop.is_set():
                await self.send()
                await asyncio.sleep(0.02)

        stop, task = asyncio.Event(), asyncio.create_task(flow())
        try:
            yield
        finally:
            stop.set()
            await task

    async def check(self, trail):
        await trail.reaches(self.rounds * len(KEYS))
        for key in KEYS:
            assert [number for each, number in trail if each == key] == list(range(self.rounds))


@pytest.fixture
def traffic(client, monkeypatch):
    """It also sends a round after every change of a binding, so that each shape of the ring gets some."""
    traffic, turn = Traffic(client), asyncio.Lock()
    send = traffic.send

    async def send_in_turn(rounds=1):
        async with turn:
            await send(rounds)

    def followed_by_traffic(change):
        async def changed(self, binding):
            await change(self, binding)
            await send_in_turn()

        return changed

    traffic.send = send_in_turn
    for name in ("bind", "unbind"):
        monkeypatch.setattr(BrokerAdmin, name, followed_by_traffic(getattr(BrokerAdmin, name)))
    return traffic


async def test_a_resize_keeps_everything_that_partitions_hold(app, broker, workers, client, trail, inturn):
    def build(partitions):
        built = noting_app(app.name, partitions, trail)

        @built.step
        async def mark(key: str, name: str) -> None:
            trail.add((key, name))

        @built.job(concurrency=1)
        async def flash(ctx: Context) -> str:
            await mark(ctx.key, "begun")
            answer = await (await ctx.expect("vendor", serial=ctx.key, timeout="10m"))
            await mark(ctx.key, "ended")
            return answer.text

        @built.job(on_failure="pause")
        async def fail() -> None:
            raise Fail("broken")

        return built

    worker = await workers.start(build(2))
    done = await client.submit_many({"job": "note", "key": k, "id": "first", "args": {"number": 0}} for k in KEYS)
    await asyncio.gather(*(job.result() for job in done))
    holder = await client.submit("flash", key="holder")
    await reaches(holder, "waiting")
    in_line = await client.submit("flash", key="in-line")
    behind = await client.submit("note", key="holder", args={"number": 1})
    await client.deliver("vendor", "in-line", b"early")
    await (await client.submit("fail", key="paused", id="f")).outcome()
    held = await client.submit("note", key="paused", args={"number": 1})
    far = await client.submit("note", key="far", args={"number": 1}, delay="1h")
    await reaches(far, "scheduled")
    near = await client.submit("note", key="near", args={"number": 1}, delay="3s")
    watching = asyncio.create_task(behind.result())
    await reaches(in_line, "queued")

    code, _, remarks = await inturn("resize", "5")
    assert code == 1
    assert "Stop them all" in remarks
    await workers.stop(worker)
    await client.submit_many({"job": "note", "key": k, "id": "first", "args": {"number": 9}} for k in KEYS)
    unread = await client.submit_many({"job": "note", "key": k, "args": {"number": 1}} for k in KEYS)
    code, out, _ = await inturn("resize", "5", "--json")
    assert (code, json.loads(out)["before"], json.loads(out)["after"]) == (0, 2, 5)

    with pytest.raises(TopologyError, match="has 5 partitions"):
        await workers.start(build(2))
    await workers.start(build(5))
    await asyncio.gather(near.result(), *(job.result() for job in unread))
    assert [[n for key, n in trail if key == each] for each in KEYS] == [[0, 1]] * len(KEYS)
    assert await done[0].result() == 0
    assert [(await job.status()).state for job in (far, held, in_line)] == ["scheduled", "queued", "queued"]
    assert '"f" failed' in (await client.status("paused")).reason

    await client.deliver("vendor", "holder", b"late")
    assert await asyncio.gather(holder.result(), in_line.result(), watching) == ["late", "early", 1]
    assert [entry for entry in trail if entry[1] in ("begun", "ended")] == [
        ("holder", "begun"),
        ("holder", "ended"),
        ("in-line", "begun"),
        ("in-line", "ended"),
    ]
    assert (await examine(client, broker.management_url)).healthy


async def test_a_resize_moves_state_signals_streams_children_and_tokens(app, broker, workers, client, trail):
    def build(partitions):
        built = noting_app(app.name, partitions, trail)

        @built.job
        async def parent(ctx: Context) -> list:
            await ctx.state.set("kept", ctx.key)
            stream = await ctx.expect("vendor", serial=ctx.key, many=True)
            child = await ctx.submit(approved, key=f"child of {ctx.key}", id="child", delay="1s")
            return [await child.result(), await ctx.state.get("kept"), *[(await stream).text for _ in range(3)]]

        @built.job
        async def approved(ctx: Context) -> list:
            return [await ctx.signal("go"), await ctx.signal("go")]

        return built

    async def debounce(number):
        job = await client.submit("note", key="debounced", id=f"event {number}", args={"number": number}, debounce=0)
        return await job.result()

    worker = await workers.start(build(2))
    await client.pause("child of sw-0")
    parents = await client.submit_many({"job": "parent", "key": key} for key in KEYS[:4])
    for job in parents:
        await reaches(job, "waiting")
        await client.job(f"child of {job.key}", "child").signal("go", 1)
        for text in "ab":
            await client.deliver("vendor", job.key, text)
    assert [await debounce(number) for number in (1, 2)] == [1, 2]
    await workers.stop(worker)
    await resize(app.name, 5, broker.url)

    await workers.start(build(5))
    await client.resume("child of sw-0")
    for job in parents:
        await client.job(f"child of {job.key}", "child").signal("go", 2)
        for text in "ac":
            await client.deliver("vendor", job.key, text)
        assert await job.result() == [[1, 2], job.key, "a", "b", "c"]
    assert await debounce(1) == 2


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(
    "after", [pytest.param(4, marks=pytest.mark.partitions(2)), pytest.param(2, marks=pytest.mark.partitions(4))]
)
async def test_a_resize_that_is_interrupted_again_and_again_loses_and_reorders_nothing(
    app, after, broker, workers, client, traffic, trail, admin, monkeypatch
):
    # So that each lane goes on in the overflow queue, and then in a lot that is still in the journal.
    monkeypatch.setattr("inturn.machine.memory._MOST_QUEUED_BYTES", 12_000)
    monkeypatch.setattr("inturn.machine.paging.LOT_BYTES", 1_000)
    worker = await workers.start(noting_app(app.name, app.partitions, trail))
    await client.pause_app()
    await traffic.send(3)
    await eventually(lambda: _each_key_holds(client, 3))
    assert all(each.overflowed for each in await client.partitions())
    await workers.stop(worker)
    await traffic.send(50)
    await admin.store([Message(app.names.partitions, "", b'{"op": "resume_app"}')])

    # Once after each kind of thing that it writes: a journal entry, a progress entry, a binding, a deletion.
    met = set()

    def interrupting(name, kind_of):
        method = getattr(BrokerAdmin, name)

        async def call(self, *arguments):
            await method(self, *arguments)
            if (kind := (name, kind_of(*arguments))) not in met:
                met.add(kind)
                raise Interrupted

        monkeypatch.setattr(BrokerAdmin, name, call)

    def kind_of_entry(messages):
        header, _, payload = messages[0].body.partition(b"\n")
        return messages[0].key.split(".")[1], b'"snapshot"' in header, b"-open" in header, payload[:7]

    interrupting("store", kind_of_entry)
    for name in ("bind", "unbind"):
        interrupting(name, lambda binding: binding.exchange)
    interrupting("delete_queue", lambda queue: queue == app.names.resize)
    interrupting("record_partitions", lambda *_: None)
    met.add(("delete_queue", True))

    for attempt in itertools.count():
        try:
            result = await resize(app.name, after, broker.url, settle=0)
            break
        except Interrupted:
            await traffic.send()
        if attempt == 1:
            with pytest.raises(TopologyError, match="being resized"):
                await workers.start(noting_app(app.name, app.partitions, trail))
            with pytest.raises(ResizeRefused, match="Finish it first"):
                await resize(app.name, 3, broker.url)
            assert "resize" in (await examine(client)).findings[-1].message

    assert attempt > 10
    assert (result.before, result.after, result.resumed) == (app.partitions, after, True)
    assert len(await admin.depths(app.names.jobs_queue(n) for n in range(4))) == after
    worker = await workers.start(noting_app(app.name, after, trail))
    await traffic.check(trail)
    assert worker.alerts.current() == []


async def _each_key_holds(client, count):
    # By key, as the pause may have caught the worker's own start-up job too.
    return {status.queued_count for status in await asyncio.gather(*map(client.status, KEYS))} == {count}


@pytest.mark.partitions(4)
async def test_the_same_count_rebuilds_a_disturbed_ring_while_clients_publish(
    app, broker, workers, client, traffic, trail, admin, management
):
    await traffic.send(2)
    names = app.names
    for exchange, queue in ((names.jobs, names.jobs_queue(0)), (names.control, names.control_queue(1))):
        binding = f"bindings/%2F/e/{exchange}/q/{queue}"
        management.delete(f"{binding}/1")
        management.post(binding, {"routing_key": "1"})
    await traffic.send(2)
    assert [each.level for each in (await examine(client)).findings if each.check == "ring"] == ["fault", "fault"]

    async with traffic.flowing():
        await resize(app.name, 4, broker.url, settle=0)
        worker = await workers.start(noting_app(app.name, 4, trail))
    await traffic.check(trail)
    assert [each.level for each in (await examine(client)).findings if each.check == "ring"] == ["ok", "ok"]
    assert worker.alerts.current() == []


@pytest.mark.partitions(1)
async def test_a_resize_keeps_out_a_second_one_and_a_worker_that_comes_back(
    app, broker, workers, trail, admin, monkeypatch
):
    with pytest.raises(InvalidRequest, match="1 to 256"):
        await resize(app.name, 0, broker.url)
    with pytest.raises(AppNotFound):
        await resize(f"{app.name}x", 2, broker.url)

    async with admin.on_new_connection("a resize") as first:
        assert await first.lock(app.names.lock("resize"))
        with pytest.raises(ResizeRefused, match="Another"):
            await resize(app.name, 2, broker.url)

    stranger = Binding(app.names.jobs, app.names.dead, "1")
    await admin.bind(stranger)
    with pytest.raises(TopologyError, match="did not make"):
        await resize(app.name, 1, broker.url, settle=0)

    async def declared_long_ago(*_):
        pass

    with monkeypatch.context() as patch, pytest.raises(JournalError, match="resize"):
        patch.setattr(type(admin.link), "declare", declared_long_ago)
        await workers.start(noting_app(app.name, 1, trail), wait=False)
        await workers._tasks.popitem()[1]

    await admin.unbind(stranger)
    await resize(app.name, 1, broker.url, settle=0)
    await workers.start(noting_app(app.name, 1, trail))
    async with Client(app.name, broker.url) as client:
        assert await (await client.submit("note", key="k", args={"number": 1})).result() == 1


def test_every_move_sends_each_key_through_the_queues_in_the_order_they_are_read():
    keys = [f"key-{n}" for n in range(100)]
    rings = [list(ring) for size in range(5) for ring in itertools.permutations(range(4), size)]
    for ring, partitions in itertools.product(rings, (1, 3, 4, 6)):
        while move := next_move(ring, partitions):
            shapes = [ring] if ring else []
            for queue in move.bind:
                shapes.append(ring := [*ring, queue])
            for queue in move.unbind:
                shapes.append(ring := [other for other in ring if other != queue])
            for key in keys:
                visits = [move.key_path.index(shape[partition_of(key, len(shape))]) for shape in shapes]
                assert visits == sorted(visits)
        assert ring == list(range(partitions))


def test_state_follows_its_key_and_clashing_serials_are_kept_apart():
    def old_partition(key, minute):
        state, ident = State(), f"{key}\0j"
        state.seqnos.skip_ahead(minute)
        state.recent.age(minute)
        state.recent.remember(f"{key}\0old", "succeeded", 0, '["note",1,2]')
        state.recent.age(minute + 10)
        for name in ("begun", "next"):
            state.lanes.add(key, Job(name, "note", "{}", 0))
        state.lanes.start(key, "begun", 7, "w", 1000, 0)
        state.keys.pause(key, None)
        state.keys.memorize(key, "1")
        ask = Ask(key, "earlier", "1", "note", None, 2, (Need("rack", key, 1, 0), Need("rack", key, 1, 1000)))
        state.claims.add(key, "job", ask._replace(key=key, job_id="begun"), "", True, True, 3)
        state.limiter.enqueue(ask)
        state.limiter.grant(key)
        state.limiter.enqueue(ask._replace(token=f"{key}2"))
        state.limiter.count(ask.needs[1], 50, 1)
        state.delays.add(ident, "note", 5, 8)
        state.delays.hold(ident, Job("j", "note", "{}", 5))
        state.waiters.watch(ident, '["q","1"]')
        state.waiters.inquire(9, Inquiry("cancel", key, "x", None))
        state.mailboxes.keep(key, "{}", 1)
        state.mailboxes.expect(key, '["q","2"]', 1)
        state.former_limiters.configure(key, 1, None, 0)
        state.former_limiters.grant(key, "t", key)
        state.outbox.add(10, Outgoing.of("dead", key, b"letter"))
        state.outbox.add(11, Outgoing.of("jobs", key, b"forwarded"))
        state.resize_backlog.add(Outgoing.of("jobs", key, b"earlier"), None)
        return state

    olds = {"a": old_partition("a", 100), "b": old_partition("b", 5000)}
    records = [("state", n, change) for n, old in enumerate(olds.values()) for change in old.snapshot()]
    for after in (1, 7):
        news = [State() for _ in range(after)]
        for new, changes in zip(
            news, Repartitioning(2, after).snapshots(next(read_changes(write_changes(records)))), strict=True
        ):
            new.apply(next(read_changes(write_changes(changes))))
        assert sorted(m.key for new in news for m in new.outbox.messages.values()) == ["a", "b"]
        for key, old in olds.items():
            new, ident = news[partition_of(key, after)], f"{key}\0j"
            assert new.seqnos.last >= max(old.seqnos.last, *new.waiters.inquiries, *new.outbox.messages)
            assert (new.lanes.active[key], new.lanes.head(key)) == (old.lanes.active[key], old.lanes.head(key))
            assert (key in new.keys.paused, new.keys.memos[key], new.claims.get(key, "job").granted) == (
                True,
                "1",
                True,
            )
            assert (new.delays.stubs[ident], new.delays.held[ident]) == (
                old.delays.stubs[ident],
                old.delays.held[ident],
            )
            assert (ident in new.waiters.watchers, f"{key}\0x" in new.waiters.cancels) == (True, True)
            assert (key in new.mailboxes.answers, key in new.mailboxes.waiting) == (True, True)
            assert new.recent.minute - new.recent.outcomes[f"{key}\0old"].minute == 10
            assert new.recent.detail(f"{key}\0old").name == "note"
            former = news[partition_of(former_key(key), after)].former_limiters
            assert former.by_job[key] == old.former_limiters.by_job[key]
            limiter = news[partition_of(LIMITER_KEY, after)].limiter
            assert (limiter.held[key].ask.key, limiter.held[key].turn, f"{key}2" in limiter.waiting) == (key, 3, True)
            assert all(limiter.usage[counter] == usage for counter, usage in old.limiter.usage.items())
            assert [m.body for m, _ in new.resize_backlog.inboxes["jobs"] if m.key == key] == [b"earlier", b"forwarded"]


async def test_a_resize_that_the_first_release_left_at_its_last_stage_can_be_finished(app, broker, management):
    def interrupt(stage):
        if stage == "Recording the count":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        await resize(app.name, 1, broker.url, on_progress=interrupt, settle=0)
    # That release had no such exchange.
    management.delete(path("exchanges", "/", app.names.epochs))
    assert (await resize(app.name, 1, broker.url, settle=0)).resumed


def test_outcomes_that_are_still_owed_go_with_their_keys_in_order():
    old, keys = State(), [f"sw-{number}" for number in range(30)]
    for seqno in (1, 2):
        old.outbox.add(seqno, write_bundle([("succeeded.note", key, str(seqno), None, None, "", None) for key in keys]))
    records = next(read_changes(write_changes([("state", 0, change) for change in old.snapshot()])))
    found = []
    for number, changes in enumerate(Repartitioning(1, 5).snapshots(records)):
        (new := State()).apply(next(read_changes(write_changes(changes))))
        found += [(number, row[1], row[2]) for bundle in new.outbox.messages.values() for row in read_bundle(bundle)]
    for key in keys:
        assert [each for each in found if each[1] == key] == [(partition_of(key, 5), key, id) for id in "12"]
