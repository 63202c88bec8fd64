"""What an earlier release left in the broker opens whole, and its jobs run on."""

import asyncio
from dataclasses import replace
from typing import get_args

import pytest

from inturn import App
from inturn.admin.resize import resize
from inturn.admin.resize.progress import append
from inturn.broker import Dialer
from inturn.broker.admin import BrokerAdmin
from inturn.machine import State
from inturn.machine.events import Asked, Bad, Event, FromWorker, read_event
from inturn.partition.journal import Journal
from inturn.testing import TestApp
from inturn.wire.envelope import Delivery, Message
from inturn.wire.internal import Internal
from inturn.wire.journal import FORMAT, Header, JournalError, read_changes, read_entry, write_entry
from inturn.worker import Worker
from tests.formats import stored
from tests.formats.app import build
from tests.support.signals import PATIENCE, eventually

FORMATS = range(1, FORMAT + 1)
JOURNAL = "stored.journal.00"
REOPENED = "2030-01-07T00:12:00Z"

RESULTS = {
    "echo-{}": "hello",
    "faltering-{}": "recovered",
    "delayed-{}": "hello",
    "asker-snapshot": "by header",
    "asker-commits": "by request",
    "limited-commits": "limited",
    "limited-in-line": "limited",
    "suspect": "lingered",
    "retried": "mended",
    "answered": "yes",
    "carried-and-read": "hello",
    "charging": "interrupted",
    "running": "lingered",
    "reported": "reported",
    "signalled": "sent",
    "held": "hello",
    "unread": "unread",
    "unread-raw": "hello",
    "unread-urgent": "hello",
}


def queues_of(number):
    return stored.read(stored.FOLDER / f"format-{number}")


@pytest.mark.parametrize("number", FORMATS)
def test_the_stored_jobs_run_on(number):
    test = TestApp(build(), now=REOPENED)
    stored.load(test._harness.broker, queues_of(number))
    with test:
        test.advance("4h")
        expected = {key.format(era): result for key, result in RESULTS.items() for era in ("snapshot", "commits")}
        assert {key: test.job(key, "1").result() for key in expected} == expected
        assert test.job("cancel-unread", "1").state == "cancelled"
        assert test.job("cancel-unread", "1").steps == ["note"]
        assert test.job("charging", "1").steps == test.job("reported", "1").steps == []
        assert test.job("nightly", "nightly@2030-01-07T03:00:00.000Z").result() == "hello"

        for key in ("sleeper-snapshot", "sleeper-commits"):
            assert (test.job(key, "1").result(), test.job(key, "1").steps) == (["before", "2030-01-07"], ["note"])
            assert test.job(key, "behind").result() == "naïve \N{SNOWMAN}"

        if number > 1:
            assert [test.job("overflowed", job_id).result() for job_id in "12"] == ["stored", "journaled"]
            assert test.job("overflowed", "cancelled").state == "cancelled"
            assert test.job("parent", "1").result() == [
                "first",
                "queued",
                "hello",
                "text",
                "succeeded",
                "done",
                "second",
            ]
            assert test.job("replaced", "1").result() == "new"

        letters = {letter.key: letter.resumable for letter in test.dead_letters}
        assert letters == {"fragile-snapshot": True, "fragile-commits": True, "unreadable": False}
        assert test.status("fragile-snapshot").paused
        retried = test.retry("fragile-snapshot", "1", resume=True)
        assert (retried.result(), retried.steps) == ("mended", ["fail_until"])


def test_the_fixtures_use_every_change_and_entries_in_several_parts():
    names, cut = set(), set()
    for number in FORMATS:
        payloads = {}
        for header, payload in (read_entry(message.body) for message in queues_of(number)[JOURNAL]):
            payloads[header.kind, header.id] = payloads.get((header.kind, header.id), b"") + payload
            cut |= {header.kind} if header.part else set()
        names |= {change[0] for payload in payloads.values() for line in read_changes(payload) for change in line}
    assert names == State()._appliers.keys(), "A stored change has no fixture, or can no longer be read."
    assert "snapshot" in cut


def test_the_fixtures_hold_every_kind_of_message_and_each_is_understood():
    events = [
        read_event(Delivery(1, False, message.key, message.body, message.properties), 0)
        for number in FORMATS
        for queue, messages in queues_of(number).items()
        if queue not in (JOURNAL, "stored.dead", "stored.overflow.00")
        for message in messages
    ]
    assert {type(event) for event in events} == set(get_args(Event)) - {Bad}
    assert {type(event.message) for event in events if isinstance(event, FromWorker)} == set(get_args(Internal))
    assert {event.request.op for event in events if isinstance(event, Asked)} >= {"cancel", "expect", "pause", "find"}


def job_of_format_1(job_id, steps=None):
    return [job_id, "echo", "{}", 5, None, False, 0, None, steps]


async def replayed(link, app):
    journal = Journal(link, app.names, 0, 1, lambda _: None)
    try:
        await journal.replay((await journal.read("test")).chain())
    finally:
        journal.close()
    return journal.state


@pytest.mark.partitions(1)
@pytest.mark.parametrize("way", ["journal", "resize", "interrupted resize"])
async def test_jobs_that_began_under_format_1_are_marked_and_no_others(broker, app, way):
    bare = {"started": 100, "since": 150, "records": {}, "signals": {}, "fence": 7, "wait": None}
    old = [
        ["active", "bare", job_of_format_1("1"), bare],
        ["add", "queued", job_of_format_1("1")],
        ["stub", "reserved\x001", "echo", 200, 8],
        ["hold", "reserved\x001", job_of_format_1("1")],
        ["reserve", "reserved", "1", 9, "worker", 1000, 200],
    ]
    link = await Dialer(broker.url, "test")()
    admin = BrokerAdmin(link, PATIENCE)
    try:
        if way == "interrupted resize":
            await admin.prepare_resize(app.names, 1)
            records = [("begin", 1, 1), *(("state", 0, change) for change in old), ("copied", 1)]
            await append(admin, app.names.resize, Header("commit", "a", format=1), records)
        else:
            await append(admin, app.names.journal(0), Header("commit", "a", 1, format=1), old)
        if way == "journal":
            later = [["record", "reserved", 1, {}, [], 0], ["start", "queued", "1", 10, "worker", 1000, 300]]
            await append(admin, app.names.journal(0), Header("commit", "b", 1, 1, parent="a"), later)
        else:
            await resize(app.name, 1, broker.url, settle=0)
        state = await asyncio.wait_for(replayed(link, app), PATIENCE)
    finally:
        await link.close()
    if way != "journal":
        state.lanes.start("queued", "1", 10, "worker", 1000, 300)
    assert {
        key: (active.fence, list(active.records.get("code", ()))) for key, active in state.lanes.active.items()
    } == {
        "bare": (7, ["code", 100, None]),
        "reserved": (9, ["code", 200, None]),
        "queued": (10, []),
    }


@pytest.mark.parametrize(
    ("steps", "code"), [("{}", ["code", 100, None]), ('{"code":["code",1,"x"]}', ["code", 1, "x"])]
)
def test_a_dead_letter_of_format_1_is_marked_when_it_resumes(steps, code):
    state = State()
    state.apply([["add", "k", job_of_format_1("1", steps)], ["start", "k", "1", 7, "worker", 1000, 100]])
    assert list(state.lanes.active["k"].records["code"]) == code


def rewritten(bodies, **fields):
    return [write_entry(replace(header, **fields), payload) for header, payload in map(read_entry, bodies)]


@pytest.mark.partitions(1)
async def test_a_journal_that_cannot_be_used_is_refused_and_left_untouched(broker, app, workers):
    sound, queue = [message.body for message in queues_of(1)[JOURNAL]], app.names.journal(0)
    cases = {
        "Upgrade inturn": rewritten(sound, format=FORMAT + 1),
        "written for 4 partitions, not 1": rewritten(sound, partitions=4),
        "An entry is missing": sound[:-5] + sound[-4:],
    }
    link = await Dialer(broker.url, "test")()
    admin = BrokerAdmin(link, PATIENCE)
    try:
        for reason, bodies in cases.items():
            await admin.store([Message("", queue, body) for body in bodies])
            if "partitions" in reason:
                with pytest.raises(JournalError, match=reason):
                    await asyncio.wait_for(Worker(App(app.name, partitions=1), broker.url).run(), PATIENCE)
            else:
                worker = await workers.start(App(app.name, partitions=1))
                assert reason in (await eventually(lambda: worker.status().problems))[0]  # noqa: B023
                await workers.stop(worker)

            await admin.store([Message("", queue, b"end")])
            found = []
            async with admin.reading(queue, 1_000) as reader:
                while b"end" not in found:
                    found += [delivery.body for delivery in await reader.more()]
            entries = [body for body in found if not body.startswith((b"end", b'{"kind":"poke"', b'{"kind":"marker"'))]
            assert entries == bodies
            await admin.wait_until_unread(queue)
            async with link.connection.channel(publisher_confirms=True) as channel:
                await (await channel.get_queue(queue)).purge()
    finally:
        await link.close()
