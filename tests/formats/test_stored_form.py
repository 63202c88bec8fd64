"""The exact form of all that is stored. To change anything here is to change the format."""

import json
from dataclasses import replace

import pytest

from inturn.machine import State, outcome_message, read_bundle
from inturn.machine.events import DELAYED_HEADER, read_event
from inturn.machine.state.recent import Detail, read_detail, write_detail
from inturn.machine.state.waiters import Inquiry
from inturn.partition.outbox import address
from inturn.partition.routing import forwarded
from inturn.wire.callbacks import JobWait
from inturn.wire.children import Child, Children
from inturn.wire.envelope import Delivery, Outgoing, Properties
from inturn.wire.internal import (
    Acquire,
    Finish,
    Notice,
    Permit,
    Probe,
    Renew,
    Report,
    Suspend,
    Wake,
    numbered,
    read_internal,
    user_signal,
    write_internal,
)
from inturn.wire.journal import Header, read_entry, write_changes, write_entry
from inturn.wire.received import Received
from inturn.wire.submission import Job
from tests.machine.driver import NAMES, START, Driver, contents, through_json

JOB = Job(id="id", name="name", body="{}", due=1, expires=2, urgent=True, generation=3, trace="trace", steps=None)
JOB = JOB._replace(priority="high", tenant="tenant", delayed=True, token="token", submitter="submitter")
STORED_JOB = ["id", "name", "{}", 1, 2, True, 3, "trace", None, "high", "tenant", True, "token", "submitter"]
MESSAGE = Outgoing(to="jobs", key="key", text="text", properties={"message_id": "m"}, delay_seconds=0)
STORED_MESSAGE = ["jobs", "key", "text", {"message_id": "m"}, 0]
WAIT = Suspend(
    state="retrying", reason="why", until=4, signals=("m",), step="step", attempt=5, error="oh", fence=6, diverged=True
)
STORED_WAIT = {
    "state": "retrying",
    "reason": "why",
    "until": 4,
    "signals": ["m"],
    "step": "step",
    "attempt": 5,
    "error": "oh",
    "knew_of_cancel": False,
    "fence": 6,
    "diverged": True,
    "signals_seen": None,
    "needs": 0,
}
RECORDS = {"a#1": ("done", 7, "1"), "b#1": ("open", 8, None, [9])}
STORED_RECORDS = {"a#1": ["done", 7, "1"], "b#1": ["open", 8, None, [9]]}
DETAIL = '["name",1,2,"3","oh",[["a#1","done",7]]]'

# Changes that a snapshot holds as they are.
KEPT = [
    ["add", "queued", STORED_JOB],
    ["pause_all", True],
    ["pause", "key", "id", "detail"],
    ["pause_forced", "forced", "id", "detail"],
    ["pause_failed", "failed", "id", "detail"],
    ["memo", "key", "{}"],
    ["minute", 20],
    ["token", "key\0id", "token", 19],
    ["stub", "key\0id", "name", 21, 22, "digests", "seal", "labels"],
    ["hold", "key\0id", STORED_JOB],
    ["reserve", "key", "id", 23, "worker", 24, 25],
    ["inquire", 26, ["cancel", "key", "id", "address"]],
    ["inquire", 32, ["signal", "key", "id", "address", "token"]],
    ["watch", "key\0id", "address"],
    ["expect", "a/b", "address", 27],
    ["answer", "a/b", "answer", 28],
    ["later_answer", "a/b", "later"],
    ["stream", "a/b", "address", 29],
    ["value", "key", "name", '{"value":1}', 30],
    ["early_signal", "key\0id", "name", '{"value":2}', "token"],
    ["limit", "name", 29, 0.5, 30],
    ["grant", "name", "token", "key"],
    ["send", 31, STORED_MESSAGE],
    ["carry", STORED_MESSAGE, "fault"],
    ["old_backlog", True],
]


def as_json(changes):
    return json.loads(write_changes(list(changes)))


@pytest.fixture
def state():
    state = State()
    lanes, keys, delays = state.lanes, state.keys, state.delays
    lanes.add("queued", JOB)
    keys.pause_all(True)
    keys.pause("key", "id", "detail")
    keys.pause_after_force("forced", "id", "detail")
    keys.fail_while_paused("failed", "id", "detail")
    keys.memorize("key", "{}")
    state.recent.age(20)
    state.tokens.add("key\0id", "token", 19)
    delays.add("key\0id", "name", 21, 22, "digests", "seal", "labels")
    delays.hold("key\0id", JOB)
    delays.reserve("key", "id", 23, "worker", 24, 25)
    state.waiters.inquire(26, Inquiry(op="cancel", key="key", job_id="id", address="address"))
    state.waiters.inquire(32, Inquiry(op="signal", key="key", job_id="id", address="address", token="token"))
    state.waiters.watch("key\0id", "address")
    state.mailboxes.expect("a/b", "address", 27)
    state.mailboxes.keep("a/b", "answer", 28)
    state.mailboxes.keep_later("a/b", "later")
    state.mailboxes.open_stream("a/b", "address", 29)
    state.values.set("key", "name", '{"value":1}', 30)
    state.early_signals.add("key\0id", "name", '{"value":2}', "token")
    state.former_limiters.configure("name", 29, 0.5, 30)
    state.former_limiters.grant("name", "token", "key")
    state.outbox.add(31, MESSAGE)
    state.resize_backlog.add(MESSAGE, "fault")
    state.old_backlog.set(True)

    lanes.add("key", JOB)
    lanes.start("key", "id", 10, "worker", 11, 12)
    lanes.record("key", 13, RECORDS, ["gone"], 14)
    lanes.silence("key", 15)
    lanes.clear_suspicion("key")
    lanes.signal("key", "name", "true")
    lanes.cancel("key")
    lanes.force("key")
    lanes.suspend("key", WAIT, 16, 17)
    state.recent.remember("key\0old", "failed", 18, write_detail("name", 1, 2, "3", "oh", [("a#1", "done", 7)]))
    state.seqnos.next()
    return state


def test_changes(state):
    changes = state.take_changes()
    assert as_json(changes) == [
        *KEPT,
        ["add", "key", STORED_JOB],
        ["start", "key", "id", 10, "worker", 11, 12],
        ["record", "key", 13, STORED_RECORDS, ["gone"], 14],
        ["silence", "key", 15],
        ["acquit", "key"],
        ["signal", "key", "name", "true"],
        ["cancel", "key"],
        ["force", "key"],
        ["suspend", "key", STORED_WAIT, 16, 17],
        ["end", "key\0old", "failed", 18, DETAIL],
        ["serial", 1],
    ]
    replayed = through_json(changes)
    assert contents(replayed) == contents(state)
    detail = Detail(name="name", started=1, ended=2, result="3", error="oh", steps=[("a#1", "done", 7)])
    assert replayed.recent.detail("key\0old") == detail


def test_a_snapshot(state):
    active = {"started": 12, "since": 17, "records": STORED_RECORDS, "signals": {"name": "true"}, "fence": 0}
    active |= {"worker": "worker", "lease": 11, "seq": 13, "held_until": 14, "silent": 15, "wait": STORED_WAIT}
    active |= {"cancelled": True, "crashes": 16, "acquittals": 1, "forced": True, "diverged": True, "mismatch": "m"}
    expected = [
        *KEPT,
        ["serial", 1],
        ["active", "key", STORED_JOB, active],
        ["pause", "forced", None],
        ["pause", "failed", None],
        ["endings", ["key\0old"], "failed", 18, 20],
        ["details", [["key\0old", DETAIL]]],
    ]
    assert sorted(as_json(state.snapshot()), key=str) == sorted(expected, key=str)
    assert contents(through_json(state.snapshot())) == contents(state)


def test_an_entrys_header():
    header = Header(kind="commit", id="id", partitions=3, epoch=4, seq=5, parent="parent", part=6, last=False)
    line = b'{"kind":"commit","id":"id","partitions":3,"epoch":4,"seq":5,"parent":"parent","part":6,"last":false,'
    entry = line + b'"format":2}\npayload'
    assert (write_entry(header, b"payload"), read_entry(entry)) == (entry, (header, b"payload"))


FINISH = Finish(state="failed", result="1", error="oh", traceback="here", failed_step="a#1", invalid=True, resume="{}")
STORED_FINISH = {
    "state": "failed",
    "result": "1",
    "error": "oh",
    "traceback": "here",
    "failed_step": "a#1",
    "invalid": True,
    "resume": "{}",
}
INTERNAL = [
    (
        Report(
            fence=1,
            seq=2,
            records=RECORDS,
            forget=["x"],
            sends=[MESSAGE],
            memo="{}",
            hold=3,
            cleared=True,
            finish=FINISH,
            suspend=WAIT,
            values={"name": ("1", 4)},
        ),
        {"op": "report", "fence": 1, "seq": 2, "records": STORED_RECORDS, "forget": ["x"], "sends": [STORED_MESSAGE]}
        | {"memo": "{}", "hold": 3, "acquitted": True, "finish": STORED_FINISH, "suspend": STORED_WAIT}
        | {"values": {"name": ["1", 4]}, "permits": None},
    ),
    (
        Renew(worker="w", runs=[("key", 1, "step")], progress={"key": "5%"}),
        {"op": "renew", "worker": "w", "runs": [["key", 1, "step"]], "progress": {"key": "5%"}},
    ),
    (Wake(fence=1), {"op": "wake", "fence": 1}),
    (Probe(seqno=1, inbox="jobs"), {"op": "probe", "serial": 1, "inbox": "jobs"}),
    (
        Acquire(job="name", token="token", key="key", concurrency=1, rate=0.5),
        {"op": "acquire", "job": "name", "token": "token", "key": "key", "concurrency": 1, "rate": 0.5},
    ),
    (Permit(op="grant", job="name", token="token"), {"op": "grant", "job": "name", "token": "token"}),
]


@pytest.mark.parametrize(("message", "stored"), INTERNAL, ids=[stored["op"] for _, stored in INTERNAL])
def test_an_internal_message(message, stored):
    assert json.loads(write_internal(message)) == stored
    assert read_internal(json.dumps(stored | {"from_a_later_release": 1})) == message


def test_a_notice_has_only_the_fields_that_format_1_knows_unless_it_is_forced():
    notice = Notice(key="key", fence=1, cancelled=True, signals={"a": "1"})
    stored = {"op": "notice", "key": "key", "fence": 1, "cancelled": True, "revoked": False, "signals": {"a": "1"}}
    assert json.loads(write_internal(notice)) == stored
    assert json.loads(write_internal(replace(notice, forced=True))) == stored | {"forced": True}


def test_a_messages_properties():
    properties = Properties(
        content_type="a", correlation_id="b", reply_to="c", message_id="d", timestamp=1, headers={"e": 2}
    )
    message = forwarded("key", Delivery(1, False, "key", b"", properties), "dead")
    stored = {"content_type": "a", "correlation_id": "b", "reply_to": "c", "message_id": "d", "timestamp": 1}
    assert message.properties == stored | {"headers": {"e": 2}}
    assert address(message, NAMES, 1, 0).properties == properties


def test_a_bundle_of_outcomes():
    stored = '[["failed.a.b","key","id","[2]","error","","trace"]]'
    [message] = map(outcome_message, read_bundle(Outgoing("outcome_bundle", "", stored, {})))
    outcome = {"key": "key", "id": "id", "job": "a.b", "state": "failed", "result": [2], "error": "error"}
    assert (message.to, message.key, json.loads(message.body)) == ("outcomes", "failed.a.b", outcome)
    assert message.properties["headers"] == {"traceparent": "trace"}


def test_a_jobs_wait_for_a_callback():
    wait, stored = JobWait(key="a/b", deadline=1, signal="signal", answer="{}"), ("a/b", 1, "signal", "{}")
    assert (wait.write(), JobWait.read(stored)) == (stored, wait)


def test_the_records_of_children_and_of_what_was_received():
    children, stored = Children("name", [Child("key", "id", True)]), {"name": "name", "jobs": [("key", "id", True)]}
    assert (children.write(), Children.read(stored), children.signal(0)) == (stored, children, "child.name.0")
    received, text = Received(numbered(user_signal("go"), 1), "{}"), '"signal.go.1"\n{}'
    assert (received.write(), Received.read(text)) == (text, received)


def test_the_header_of_a_delayed_body():
    driver = Driver()
    driver.receive("key", {"job": "plain", "id": "id", "delay": "1h", "expires": "1h"}, headers={"traceparent": "t"})
    driver.commit()
    message, due = driver.in_flight[-1], START + 3_600_001
    _, stored = json.loads(message.properties.headers[DELAYED_HEADER])
    assert stored == ["id", "plain", "", due, due + 3_600_000, False, 0, "t", None, None, None, True, None, None]
    job = read_event(Delivery(1, False, "key", message.body, message.properties), START).job
    assert job == Job("id", "plain", message.body.decode(), due, expires=due + 3_600_000, trace="t", delayed=True)


def test_a_detail_with_its_number_of_steps_and_its_labels():
    stored = '["name",1,2,"3","oh",[["a#1","done",7]],60]\n{"args":\n{}}'
    assert read_detail(stored) == Detail("name", 1, 2, "3", "oh", [("a#1", "done", 7)], 60, '{"args":\n{}}')


def test_a_detail_with_the_result_that_lists_show():
    stored = '["name",1,2,"1234",null,[],0,"0"]'
    assert read_detail(stored) == Detail("name", 1, 2, "1234", None, [], 0, masked_result="0")
