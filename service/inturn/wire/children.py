"""A job's record of the children that it has submitted, and the messages that go to them.

A child is an ordinary job whose sender is its parent, so its outcome comes back as a signal.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import orjson

from inturn.wire.envelope import WAITER_HEADER, Address, Outgoing, job_address
from inturn.wire.internal import Record

CHILD_SIGNAL = "child."


class Child(NamedTuple):
    key: str
    id: str
    is_attached: bool
    """A cancel of its parent reaches it."""

    def cancel(self, *, force: bool = False) -> Outgoing:
        # Through the queue that the child itself took, so that the cancel cannot overtake it.
        request = {"op": "cancel", "id": self.id, "force": force, "in_order": True}
        return Outgoing.of("jobs", self.key, orjson.dumps(request))


class Children(NamedTuple):
    """Those of one call."""

    name: str
    """It differs for each call, and for each retry of the parent."""
    jobs: list[Child]

    def signal(self, place: int) -> str:
        return f"{CHILD_SIGNAL}{self.name}.{place}"

    def reply_header(self, place: int, parent_key: str, parent_id: str) -> dict[str, str]:
        return {WAITER_HEADER: job_address(parent_key, parent_id, self.signal(place))}

    def write(self) -> dict[str, Any]:
        return {"name": self.name, "jobs": [(each.key, each.id, each.is_attached) for each in self.jobs]}

    @classmethod
    def read(cls, data: dict[str, Any]) -> Self:
        jobs = [Child(key=key, id=job_id, is_attached=is_attached) for key, job_id, is_attached in data["jobs"]]
        return cls(data["name"], jobs)


def children_in(records: Mapping[str, Record]) -> Iterator[tuple[str, Child]]:
    """Each with the name of the signal that brings its outcome."""
    for record in records.values():
        if record[0] == "children":
            try:
                children = _checked(Children.read(record[2]))
            except (LookupError, TypeError, ValueError):
                # Anyone who can publish can write the records of a retry, and a partition must not stop at them.
                continue
            yield from ((children.signal(place), child) for place, child in enumerate(children.jobs))


def _checked(children: Children) -> Children:
    if not all(type(each.key) is type(each.id) is str for each in children.jobs):
        raise TypeError("A child's key and id are text.")
    return children


def parent_at(address: Address) -> tuple[str, str] | None:
    """The key and id of the job, if this is where a parent gets its child's outcome."""
    match orjson.loads(address):
        case [key, job_id, str(signal)] if signal.startswith(CHILD_SIGNAL):
            return key, job_id
    return None


def without_result(outcome: str) -> str:
    return orjson.dumps(orjson.loads(outcome) | {"result": None, "forgotten": True}).decode()
