"""Journals that were purged, read, written to or delayed by someone else."""

import asyncio
import json
from base64 import b64decode
from itertools import count

import pytest

from inturn import App, Client, Context
from inturn.admin.doctor import examine
from inturn.admin.repair import repair
from inturn.admin.resize import ResizeRefused, resize
from inturn.client.errors import NoWorker
from inturn.partition.journal import Journal
from inturn.wire.envelope import Message
from inturn.wire.journal import FORMAT, Header, JournalError, read_entry, write_entry
from inturn_topology import partition_of
from inturn_topology.versions import version_number
from tests.support.management import path
from tests.support.short_waits import short_waits  # noqa: F401
from tests.support.signals import PATIENCE, eventually, reaches

pytestmark = pytest.mark.usefixtures("logs")

HOUR_MS = 3_600_000
JUNK = [b'{"kind":"report","format":%d}' % (FORMAT + 1), b"", b"\xff\x00", b"[1]", b'{"kind":"commit","format":2}']


def keys_in(partition, number):
    keys = (key for key in map("key-{}".format, count()) if partition_of(key, 2) == partition)
    return [next(keys) for _ in range(number)]


class Scene:
    """Jobs that have run one step and wait for a callback, each admitted in a commit of its own."""

    def __init__(self, app, client, workers, admin, trail):
        self.client, self.trail, self.queue = client, trail, app.names.journal(0)
        self._workers, self._admin = workers, admin
        self.app = app = App(app.name, partitions=2)

        @app.step
        async def note(key: str, what: str) -> None:
            trail.add((key, what))

        @app.job
        async def waiter(ctx: Context) -> None:
            await note(ctx.key, "before")
            await (await ctx.expect("vendor", serial=ctx.key, timeout="1h"))
            await note(ctx.key, "after")

        @app.job
        async def quick() -> int:
            return 1

    async def fill(self, number=4):
        worker = await self.start()
        self.jobs = {}
        for key in keys_in(0, number):
            self.jobs[key] = job = await self.client.submit("waiter", key=key, id="1")
            await reaches(job, "waiting")
        await self._workers.stop(worker)

    async def delay_returns(self, management, queue, millis):
        if version_number(self._admin.version) < (4, 3):
            pytest.skip("Delayed retry came with RabbitMQ 4.3.")
        definition = {"delayed-retry-type": "all", "delayed-retry-min": millis, "delayed-retry-max": millis}
        await set_policy(management, queue, f"^{queue}$", definition, path("queues", "/", queue))

    async def start(self):
        return await self._workers.start(self.app)

    async def held(self):
        worker = await self.start()
        await eventually(lambda: worker.status().held == [0])
        return worker

    async def publish(self, *bodies):
        await self._admin.store([Message("", self.queue, body) for body in bodies])

    async def read(self, remove=lambda body: False):
        """The journal's entries, as a stray consumer sees them. It acks the first that it is told to."""
        await self._admin.wait_until_unread(self.queue)
        await self.publish(end := write_entry(Header("poke", str(id(object())))))
        found = []
        async with self._admin.reading(self.queue, 10_000) as reader:
            while not found or found[-1].body != end:
                found += await reader.more()
            await reader.remove([found[-1].tag, *[each.tag for each in found if remove(each.body)][:1]])
        return [each.body for each in found if (entry := read_entry(each.body)) and entry[0].kind == "commit"]

    async def finish(self, keys):
        for key in keys:
            await self.client.deliver("vendor", key, "ok")
            await self.jobs[key].result(PATIENCE)
            assert [what for each, what in self.trail if each == key] == ["before", "after"]

    async def works(self, partition):
        job = await self.client.submit("quick", key=keys_in(partition, 50)[-1])
        return await job.result(PATIENCE) == 1


@pytest.fixture
async def scene(app, client, workers, admin, trail, monkeypatch, short_waits):  # noqa: F811
    monkeypatch.setattr("inturn.client.operations._STRAGGLER_SECONDS", 0.5)
    return Scene(app, client, workers, admin, trail)


async def test_junk_in_a_journal_is_ignored(scene):
    await scene.fill(1)
    await scene.publish(*JUNK)
    worker = await scene.start()
    await scene.publish(*JUNK)
    await scene.finish(scene.jobs)
    assert worker.status().problems == []


async def test_a_missing_entry_holds_only_its_partition_until_it_is_repaired(broker, scene, inturn, tmp_path):
    await scene.fill()
    first, hit, *later = scene.jobs
    await scene.read(remove=lambda body: b'["record","%b"' % hit.encode() in body and b'"done"' in body)
    entries = await scene.read()
    worker = await scene.held()
    assert await scene.works(1)
    _, status, _ = await inturn("status")
    assert "An entry is missing" in status
    assert f"`inturn repair --app {scene.app.name} 0`" in status
    code, _, error = await inturn("status", hit)
    assert (code, "An entry is missing" in error) == (5, True)
    async with Client(scene.app.name, broker.url, timeout=1) as impatient:
        with pytest.raises(NoWorker, match="An entry is missing"):
            await impatient.status(hit)
    faults = [each.message for each in (await examine(scene.client)).findings if each.level == "fault"]
    assert len(faults) == 2
    assert "An entry is missing" in faults[0]
    assert "Held by a journal that cannot be used: partition 0" in faults[1]

    saved = tmp_path / "journal.jsonl"
    code, told, _ = await inturn("repair", "0", "--save", str(saved), typed="n\n")
    assert (code, "would keep 3 jobs and pause 1 key" in told, saved.exists()) == (1, True, False)
    code, told, _ = await inturn("repair", "0", "--save", str(saved), "--yes", "--json")
    assert (code, json.loads(told)["casualties"]) == (0, [{"key": hit, "id": "1", "job": "waiter", "fate": "failed"}])
    assert [b64decode(json.loads(line)["base64"]) for line in saved.read_text().splitlines()] == entries
    assert saved.stat().st_mode & 0o077 == 0

    await scene.finish([first, *later])
    assert (await scene.jobs[hit].outcome(PATIENCE)).state == "failed"
    assert scene.trail.count((hit, "before")) == 1
    (letter,) = await eventually(lambda: letters_of(scene.client))
    assert (letter.key, "journal was damaged" in letter.reason) == (hit, True)
    assert worker.status().problems == []


async def letters_of(client):
    return (await client.dead_letters()).letters


async def test_a_journal_that_was_purged_while_no_worker_ran_is_reported(scene, inturn, management, broker, tmp_path):
    await scene.fill(1)
    await scene.read()
    await scene._admin.wait_until_unread(scene.queue)
    management.delete(path("queues", "/", scene.queue, "contents"))
    with pytest.raises(JournalError, match="empty, though it has had a history"):
        await resize(scene.app.name, 3, broker.url, settle=0)
    worker = await scene.held()
    assert "It is empty, though it has had a history" in worker.status().problems[0]
    code, told, _ = await inturn("repair", "0", "--yes", "--save", str(tmp_path / "saved"))
    assert (code, "The whole history is missing" in told) == (0, True)
    assert await scene.works(0)


async def test_a_journal_that_was_deleted_while_no_worker_ran_is_reported(scene, admin):
    await scene.fill(1)
    await admin.delete_queue(scene.queue)
    worker = await scene.start()
    assert await scene.works(0)
    assert [f'"{scene.queue}" was deleted' in problem for problem in worker.status().problems] == [True]


async def test_a_forged_newer_format_holds_its_partition_and_costs_nothing(scene, inturn, tmp_path):
    await scene.fill(2)
    worker = await scene.start()
    assert await scene.works(0)
    await scene.publish(write_entry(Header("commit", "forged", 2, 1, format=FORMAT + 1)))
    await eventually(lambda: worker.status().held == [0])
    assert await scene.works(1)
    code, told, _ = await inturn("repair", "0", "--yes", "--save", str(tmp_path / "saved"))
    assert (code, "kept 2 jobs and paused 0 keys" in told) == (0, True)
    await scene.finish(scene.jobs)


async def test_repair_leaves_a_sound_journal_and_a_later_releases_as_they_are(scene, inturn, tmp_path):
    later = [write_entry(Header("commit", f"c{seq}", 2, 1, seq, format=FORMAT + 1), b"?") for seq in range(2)]
    await scene.publish(*later)
    code, _, said = await inturn("repair", "0", "--yes", "--save", str(tmp_path / "saved"))
    assert (code, "Upgrade inturn" in said, await scene.read()) == (1, True, later)
    assert "is sound" in (await inturn("repair", "1"))[1]
    await scene.held()
    assert await scene.works(1)
    assert "is sound" in (await inturn("repair", "1"))[1]
    assert (await inturn("repair", "2"))[0] == 2
    assert list(tmp_path.iterdir()) == []


async def test_the_record_of_epochs_does_not_grow_with_handovers(scene, workers, management, monkeypatch):
    monkeypatch.setattr("inturn.partition.compaction.COMPACT_AFTER_MESSAGES", 1)
    monkeypatch.setattr("inturn.partition.epochs.KEPT_EPOCHS", 1)
    for _ in range(8):
        worker = await scene.start()
        assert await scene.works(0)
        await workers.stop(worker)
    bindings = management.get(path("exchanges", "/", scene.app.names.epochs, "bindings", "source"))
    assert sum(each["destination"] == scene.queue for each in bindings) <= 5


async def test_a_history_that_the_broker_delays_is_waited_for(scene, management, inturn, tmp_path):
    await scene.delay_returns(management, scene.queue, HOUR_MS)
    await scene.fill(2)
    code, _, said = await inturn("repair", "0", "--yes", "--save", str(tmp_path / "saved"))
    assert (code, "The broker delays messages" in said) == (1, True)
    await scene.held()


@pytest.mark.parametrize("has_epoch", [True, False])
async def test_jobs_go_on_once_their_delayed_history_has_come(scene, admin, management, has_epoch):
    await scene.delay_returns(management, scene.queue, 2_000)
    await scene.fill(2)
    if not has_epoch:
        await admin.declare_epochs(scene.app.names, anew=True)
    await scene._workers.start(scene.app, wait=False)
    await scene.finish(scene.jobs)


async def set_policy(management, name, pattern, definition, target):
    management.put(path("policies", "/", name), {"pattern": pattern, "definition": definition})
    await eventually(lambda: asyncio.to_thread(lambda: management.get(target).get("policy")))


async def test_a_journal_is_not_called_sound_while_its_owner_is_still_reading_it(scene, monkeypatch):
    await scene.fill(2)
    await scene.read(remove=lambda body: b'["record"' in body)
    read, asked, roll_call = Journal.read, asyncio.Event(), scene.client.workers

    async def read_slowly(journal, consumer):
        history = await read(journal, consumer)
        await asked.wait()
        return history

    async def answer_and_go_on():
        answers = await roll_call()
        asked.set()
        return answers

    monkeypatch.setattr(Journal, "read", read_slowly)
    monkeypatch.setattr(scene.client, "workers", answer_and_go_on)
    worker = await scene._workers.start(scene.app, wait=False)
    await eventually(lambda: 0 in worker.status().owned)
    assert (await repair(scene.client, 0, None)).damage


async def test_a_delayed_history_with_no_epoch_on_record_is_waited_for(scene, admin, management, broker):
    await scene.delay_returns(management, scene.queue, HOUR_MS)
    await scene.fill(2)
    await admin.declare_epochs(scene.app.names, anew=True)
    with pytest.raises(ResizeRefused, match="delayed-retry policy that can hide them"):
        await resize(scene.app.name, 2, broker.url, imported=True, settle=0)
    worker = await scene._workers.start(scene.app, wait=False)
    await eventually(lambda: 0 in worker.status().held)


async def test_a_deleted_record_of_epochs_holds_nothing_and_is_not_called_a_loss(scene, management):
    worker = await scene.start()
    management.delete(path("exchanges", "/", scene.app.names.epochs))
    worker.ownership.partitions[0].end(None)
    assert await scene.works(0)
    said = " ".join(worker.status().problems)
    assert ("no exchange" in said, "submit" in said) == (True, False)


async def test_an_unused_app_with_no_epoch_on_record_is_not_held(scene, admin):
    await admin.declare_epochs(scene.app.names, anew=True)
    worker = await scene.start()
    assert (await scene.works(0), worker.status().problems) == (True, [])


async def test_a_policy_that_collects_unroutable_messages_holds_nothing(scene, management):
    names = scene.app.names
    collector = f"{names.app}.unroutable"
    management.put(path("exchanges", "/", collector), {"type": "fanout"})
    management.put(path("queues", "/", collector), {"durable": True})
    management.post(path("bindings", "/", "e", collector, "q", collector), {})
    target = path("exchanges", "/", names.epochs)
    await set_policy(management, collector, f"^{names.app}\\.", {"alternate-exchange": collector}, target)
    await scene.fill(1)
    worker = await scene.start()
    await scene.finish(scene.jobs)
    assert worker.status().problems == []


async def test_an_app_that_was_imported_from_definitions_starts_after_a_resize(scene, management, inturn, workers):
    for _ in range(3):
        worker = await scene.start()
        assert await scene.works(0)
        await workers.stop(worker)
    code, _, said = await inturn("resize", "2", "--imported")
    assert (code, "has entries" in said) == (1, True)

    prefix, exported = f"{scene.app.name}.", management.get(path("definitions", "/"))
    kinds = {"queues": "name", "exchanges": "name", "bindings": "source"}
    ours = {kind: [each for each in exported[kind] if each[name].startswith(prefix)] for kind, name in kinds.items()}
    management.delete_prefixed(prefix)
    management.post(path("definitions", "/"), ours)
    code, _, said = await inturn("resize", "2")
    assert (code, "add --imported" in said) == (1, True)
    assert (await inturn("resize", "2", "--imported"))[0] == 0
    worker = await scene.start()
    assert (await scene.works(0), await scene.works(1), worker.status().problems) == (True, True, [])


async def test_a_job_that_the_broker_delays_behind_later_ones_is_reported(scene, admin, management):
    if version_number(admin.version) < (4, 3):
        pytest.skip("Delayed retry came with RabbitMQ 4.3.")
    inbox, (key,) = scene.app.names.jobs_queue(0), keys_in(0, 1)
    definition = {"delayed-retry-type": "all", "delayed-retry-min": 3_000}
    await set_policy(management, inbox, f"^{inbox}$", definition, path("queues", "/", inbox))
    await scene.client.submit("quick", key=key)
    async with admin.reading(inbox, 1) as reader:
        await reader.more()
    await scene.client.submit("quick", key=key)
    worker = await scene.start()
    await eventually(lambda: any("behind newer ones" in each for each in worker.status().problems))
