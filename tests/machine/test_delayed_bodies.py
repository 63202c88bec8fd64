"""Small delayed jobs share their trips through the delay queues."""

import json
from random import Random

from inturn.admin.resize.repartition import Repartitioning
from inturn.machine import Machine, Memory, State
from inturn.machine.events import Bad, read_event
from inturn.partition.outbox import address
from inturn.partition.routing import forwarded
from inturn.wire.envelope import Delivery, Message, Outgoing, Properties
from inturn.wire.limits import MAX_BODY
from inturn.wire.stored import write_outgoing
from inturn_topology import partition_of
from tests.machine.driver import NAMES, START, Driver, Lots, Worker, through_json
from tests.machine.hostile import spoiled

KEYS = [f"key-{number}" for number in range(100)]


def schedule(keys=KEYS, text=""):
    """A driver that has committed these jobs, and the messages for the delay queues."""
    driver = Driver()
    driver.in_flight.clear()
    for key in keys:
        driver.receive(key, {"job": "plain", "id": "1", "args": {"key": key, "text": text}, "delay": "17s"})
    driver.commit()
    return driver, driver.in_flight.copy()


def event_of(message):
    return read_event(Delivery(1, False, message.key, message.body, message.properties), START)


def keys_held(state):
    return sorted(json.loads(job.body)["args"]["key"] for job in state.delays.held.values())


def test_the_stored_form_of_a_bundle():
    driver, (message,) = schedule(["a", "b"])
    stub, body = driver.state.delays.stub("b\x001"), json.loads(message.body)[1][2][2]
    job = ["1", "plain", body, START + 17_001, None, False, 0, None, None, None, None, True, None, None]
    assert json.loads(body)["args"]["key"] == "b"
    assert json.loads(message.body)[1] == ["b", stub.seqno, job, stub.seal]
    assert (message.exchange, message.key) == (NAMES.delay_queue(8), "a")
    assert message.properties.headers == {"x-inturn-kind": "delayed"}


def test_bundles_are_bounded_and_committed_with_their_stubs():
    driver, messages = schedule(text="x" * 1_000)
    assert 3 < len(messages) < 10
    assert max(len(message.body) for message in messages) < 35_000
    driver.in_flight.clear()
    driver.take_over(driver.replayed())
    assert [message for message in driver.in_flight if message.exchange] == messages


def test_a_bundle_that_comes_twice_brings_each_job_once_and_no_cancelled_one():
    driver, (message,) = schedule()
    driver.receive(KEYS[0], {"op": "cancel", "id": "1"})
    driver.pass_time(8_000)
    for _ in range(2):
        driver.deliver(message)
    assert keys_held(driver.state) == sorted(KEYS[1:])
    assert [change[0] for change in driver.commit().changes].count("hold") == len(KEYS) - 1


def test_after_a_resize_each_body_of_a_bundle_reaches_its_new_partition():
    driver, (message,) = schedule()
    states, now = [State() for _ in range(3)], START + 8_000
    for stub in driver.state.delays.all_stubs():
        delays = states[partition_of(stub.key, 3)].delays
        delays.add(stub.ident, stub.name, stub.due, stub.seqno, stub.digests, stub.seal)
    machines = [Machine(state, Worker(), n, 3, Memory(2**32, 3), Lots()) for n, state in enumerate(states)]
    first = partition_of(message.key, 3)
    machines[first].handle(event_of(message), now)
    for _, outgoing in machines[first].take().sends:
        forwarded = address(outgoing, NAMES, 3, first)
        number = [NAMES.jobs_queue(each) for each in range(3)].index(forwarded.key)
        machines[number].handle(event_of(forwarded), now)
    for number, state in enumerate(states):
        assert keys_held(state) == sorted(key for key in KEYS if partition_of(key, 3) == number) != []


def test_a_job_that_came_due_during_a_resize_stays_ahead_of_one_that_was_submitted_after():
    driver, (message,) = schedule()
    driver.confirm()
    unread = [forwarded(message.key, Delivery(1, False, message.key, message.body, message.properties), "jobs")]
    unread += [Outgoing.of("jobs", key, b'{"job":"plain","id":"2"}') for key in KEYS]
    records = [("state", 0, change) for change in driver.state.snapshot()]
    records += [("taken", 0, write_outgoing(each), None) for each in unread]
    lanes = {}
    for number, changes in enumerate(Repartitioning(1, 3).snapshots(records)):
        machine = Machine(state := through_json(changes), Worker(), number, 3, Memory(2**32, 3), Lots())
        while machine.resize_backlog_length("jobs"):
            machine.read_resize_backlog("jobs", START + 60_000)
        lanes |= {key: list(state.lanes.queued_ids(key)) for key in state.lanes.keys_with_queues()}
    assert lanes == {key: ["1", "2"] for key in KEYS}


def forged(members):
    return Message("", "key", json.dumps(members).encode(), Properties(headers={"x-inturn-kind": "delayed"}))


def member(key, steps=None):
    return [key, 1, ["1", "plain", "{}", START, None, False, 0, None, steps], None]


def sent_on(message):
    machine = Machine(State(), Worker(), 0, 2, Memory(2**32, 2), Lots())
    machine.handle(event_of(message), START)
    return [outgoing for _, outgoing in machine.take().sends]


def test_a_forged_bundle_is_not_forwarded_with_headers_that_the_broker_would_close_the_connection_for():
    # These numbers take four times the room once they are written again.
    steps = '{"a#1":["done",1,[' + ",".join(["1e15"] * 19_000) + "]]}"
    (outgoing,) = sent_on(forged([member(next(key for key in KEYS if partition_of(key, 2)), steps)]))
    assert len(json.dumps(outgoing.properties)) < 1_000


def test_a_forged_bundle_makes_one_message_for_each_partition_and_a_huge_one_is_refused():
    assert [each.to for each in sent_on(forged([member(key) for key in KEYS]))] == ["jobs"]
    assert [each.to for each in sent_on(forged([member(key) for key in KEYS] * (MAX_BODY // 5_000)))] == ["dead"]


def test_a_bundle_of_jobs_with_the_longest_keys_ids_and_traces_comes_back():
    driver, odd = Driver(), "\1" * 252
    driver.in_flight.clear()
    for number in range(200):
        body = {"job": "plain", "delay": "17s"}
        driver.receive(f"{odd}{number}", body, message_id=odd, headers={"traceparent": odd})
    driver.commit()
    assert sum(len(event_of(message).bodies) for message in driver.in_flight) == 200
    assert max(len(message.body) for message in driver.in_flight) < 250_000


def test_a_bundle_without_the_seal_brings_nothing():
    driver, (message,) = schedule()
    driver.pass_time(8_000)
    driver.deliver(message._replace(body=json.dumps([[*each[:3], None] for each in json.loads(message.body)]).encode()))
    assert not driver.state.delays.held


def test_no_damaged_bundle_stops_the_partition():
    refused = 0
    for seed in range(300):
        driver, (message,) = schedule(["a", "b"])
        damaged = spoiled(message, Random(seed))
        refused += type(event_of(damaged)) is Bad
        driver.pass_time(8_000)
        driver.deliver(damaged)
        driver.pass_time(10_000)
        driver.start(2)
        driver.commit()
        assert driver.replayed().lanes.count == driver.state.lanes.count
    assert 0 < refused < 300
