"""The exact form of overflowed jobs and of cancels by filter. To change anything here is to change the format."""

from inturn.machine import State
from inturn.machine.state.bulk_cancels import Selector
from inturn.machine.state.overflow import Summary
from inturn.wire.control import JobFilter
from inturn.wire.envelope import Delivery
from inturn.wire.lots import KeyedJob, content_of, lot_message, read_from_lot, write_lot
from inturn.wire.stored import write_job
from inturn.wire.submission import Job
from tests.formats.test_stored_form import as_json

JOB = Job("id", "name", '{"args":{"n":1}}', 5, priority="high", tenant="t")
BODY, ARGUMENT, TENANT = "5T3vVSO9", "4g8Xia1S", "72/0ILMZ"


def test_the_changes():
    state = State()
    state.overflow.add("key", JOB, 2, 1)
    state.overflow.save()
    state.overflow.store(2, Summary.of("lot", {1: KeyedJob("key", JOB)}))
    state.bulk_cancels.put(7, Selector.of(JobFilter(job="name", key="key", args={"n": "1"})), "address", 3, False)
    state.bulk_cancels.add_to_count(7, 4)
    state.bulk_cancels.end(7)
    assert as_json(state.take_changes()) == [
        ["overflow", "key", {"id": 32775}],
        ["lot_job", 2, 1, "key", list(write_job(JOB))],
        ["lot", 2, ["lot", [["name", "t", False, 0]], "00", f" {BODY}{ARGUMENT}{TENANT}"]],
        ["bulk_cancel", 7, ["name", "key", None, [ARGUMENT]], "address", 3, False],
        ["bulk_count", 7, 4],
        ["bulk_end", 7],
    ]


def test_a_lot():
    content = write_lot({1: KeyedJob("key", JOB)})
    assert content.startswith(b"00000210000021%07d" % len(content) + b'["key",["id","name","",5,')
    assert content.endswith(b']]\n{"args":{"n":1}}')
    assert lot_message("queue", "lot", content).properties.message_id == "lot"


def test_a_large_lot_has_only_its_job_for_a_body():
    job = JOB._replace(body="\n" * 400_000)
    message = lot_message("queue", "lot", write_lot({0: KeyedJob("key", job)}))
    assert (message.body, list(message.properties.headers)) == (job.body.encode(), ["x-inturn-lot"])
    content = content_of(Delivery(1, False, "queue", message.body, message.properties))
    assert read_from_lot(lambda start, end: content[start:end], 0) == ("key", job)
