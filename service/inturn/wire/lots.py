"""A lot: the bodies of overflowed jobs, as a message of a partition's overflow queue.

Its content is a table and then a record for each place. The table has the offset of each record and of the end,
in seven digits each, so that one job can be read without the rest. A record is a line of JSON, with the key and
the job without its body, and then the body. The place of a job that was gone by then has an empty record.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple

import orjson

from inturn.wire.envelope import Message, Properties
from inturn.wire.parts import split
from inturn.wire.stored import read_job, write_job
from inturn.wire.submission import Job

# By `size_in_lot`, which can be a third of the truth.
LOT_BYTES = 128 * 1024
_DIGITS = 7


class KeyedJob(NamedTuple):
    key: str
    job: Job


def size_in_lot(key: str, job: Job) -> int:
    body = len(job.body) if str(job.body).isascii() else 2 * len(job.body)
    texts = len(key) + len(job.id) + len(job.name) + len(job.tenant or "") + len(job.trace or "") + len(job.steps or "")
    return body + 2 * texts + 40


def write_lot(jobs: Mapping[int, KeyedJob]) -> bytes:
    """The content, from jobs by their place."""
    records = [b""] * (max(jobs) + 1)
    for place, (key, job) in jobs.items():
        job_id, name, body, *rest = write_job(job)
        records[place] = b"%b\n%b" % (orjson.dumps((key, (job_id, name, "", *rest))), body.encode())
    offsets = accumulate(map(len, records), initial=_DIGITS * (len(records) + 1))
    return b"".join([*[b"%07d" % offset for offset in offsets], *records])


def read_from_lot(read: Callable[[int, int], bytes], place: int) -> KeyedJob:
    """`read` gives the content between two offsets. Raises ValueError if it is no lot."""
    offsets = read(place * _DIGITS, (place + 2) * _DIGITS)
    line, _, body = read(int(offsets[:_DIGITS]), int(offsets[_DIGITS:])).partition(b"\n")
    key, (job_id, name, _, *rest) = orjson.loads(line)
    return KeyedJob(key, read_job((job_id, name, body.decode(), *rest)))


def lot_messages(queue: str, lot_id: str, content: bytes) -> list[Message]:
    """A large lot goes in parts. Its job may have come in parts too, so the broker need not take it whole."""
    return split(Message("", queue, content, Properties(message_id=lot_id)))
