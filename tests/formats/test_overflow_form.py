"""The exact form of overflowed jobs and of cancels by filter. To change anything here is to change the format."""

from inturn.machine import State
from inturn.machine.state.bulk_cancels import Selector
from inturn.machine.state.overflow import Summary
from inturn.wire.control import JobFilter
from inturn.wire.lots import KeyedJob, lot_messages, write_lot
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
    assert lot_messages("queue", "lot", content)[0].properties.message_id == "lot"


def test_a_large_lot_goes_in_parts_that_each_have_its_id():
    content = write_lot({0: KeyedJob("key", JOB._replace(body="x" * 300_000))})
    parts = lot_messages("queue", "lot", content)
    assert b"".join(part.body for part in parts) == content
    labels = [(part.properties.message_id, part.properties.headers["x-inturn-part"][-3:]) for part in parts]
    assert labels == [("lot", "1/2"), ("lot", "2/2")]
