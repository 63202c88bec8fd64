"""The stored form of values that journals and messages share.

Every stored name and place is spelled out, here or in a `Layout` table, so renaming or reordering
attributes changes nothing in the broker.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

from inturn.wire.envelope import Outgoing, Properties
from inturn.wire.submission import Job

T = TypeVar("T")


class Layout(Generic[T]):
    """For a value that is stored as a JSON object: the stored name of each attribute."""

    def __init__(self, kind: type[T], /, **stored_names: str) -> None:
        self._kind = kind
        self._names = stored_names
        self._stored = tuple(stored_names.values())
        self._attributes = {stored: attribute for attribute, stored in stored_names.items()}
        self._values: Callable[[T], tuple[Any, ...]] = attrgetter(*stored_names)

    def name_of(self, attribute: str) -> str:
        """For pydantic, which also asks about the fields of nested tuples. Those are read by their place."""
        return self._names.get(attribute, attribute)

    def write(self, value: T) -> dict[str, Any]:
        return dict(zip(self._stored, self._values(value), strict=False))

    def read(self, fields: Mapping[str, Any], **others: Any) -> T:
        """A field that is missing takes its default. An unknown one raises KeyError."""
        attributes = self._attributes
        return self._kind(**{attributes[name]: value for name, value in fields.items()}, **others)


write_job: Callable[[Job], tuple[Any, ...]] = attrgetter(
    *("id", "name", "body", "due", "expires", "urgent", "generation", "trace", "steps"),
    *("priority", "tenant", "delayed", "token", "submitter"),
)


_NOT_GIVEN: list[Any] = [None, None, False, None, None]


def read_job(fields: Sequence[Any]) -> Job:
    job_id, name, body, due, expires, urgent, generation, trace, steps, *added = fields
    # Format 1 ends at the steps.
    priority, tenant, delayed, token, submitter = added + _NOT_GIVEN[len(added) :]
    return Job(
        id=job_id,
        name=name,
        body=body,
        due=due,
        expires=expires,
        urgent=urgent,
        generation=generation,
        trace=trace,
        steps=steps,
        priority=priority,
        tenant=tenant,
        delayed=delayed,
        token=token,
        submitter=submitter,
    )


write_outgoing: Callable[[Outgoing], tuple[Any, ...]] = attrgetter("to", "key", "text", "properties", "delay_seconds")


def read_outgoing(fields: Sequence[Any]) -> Outgoing:
    to, key, text, properties, delay_seconds = fields
    return Outgoing(to=to, key=key, text=text, properties=properties, delay_seconds=delay_seconds)


# Of `Outgoing.properties`, which is kept in its stored form.
PROPERTIES = Layout(
    Properties,
    content_type="content_type",
    correlation_id="correlation_id",
    reply_to="reply_to",
    message_id="message_id",
    timestamp="timestamp",
    headers="headers",
)
