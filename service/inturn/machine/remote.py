"""What a partition's owner and another worker tell each other, so that this one runs the jobs that the owner cannot.

The owner offers a flow. The other worker sets slots aside and takes some of it. The owner commits the starts in that
worker's name, and only then gives it the launches. Their leases date from when the take was sent, which is before
the owner begins to count. Any of these messages may be lost: offers are repeated, and takes and leases run out.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import orjson
from pydantic import Field, TypeAdapter

from inturn.machine.launch import Launch
from inturn.machine.ready import Flow
from inturn.wire.internal import Count, Time
from inturn.wire.limits import MB

# A give that takes seconds to arrive comes too late, and would again each time. So it gets no launch past this size.
GIVE_BYTES = 2 * MB


@dataclass(slots=True)
class Offer:
    owner: str
    partition: Count
    flows: list[Flow]
    op: Literal["offer"] = "offer"


@dataclass(slots=True)
class Take:
    id: str
    worker: str
    lease: Time
    partition: Count
    flow: Flow
    slots: Count
    quarantine_slots: int
    op: Literal["take"] = "take"


@dataclass(slots=True)
class Give:
    take_id: str
    partition: Count
    launches: list[Launch] = field(default_factory=list)
    has_more: bool = False
    op: Literal["give"] = "give"


Remote = Offer | Take | Give
_reader: TypeAdapter[Remote] = TypeAdapter(Annotated[Remote, Field(discriminator="op")])
read_remote = _reader.validate_python


def write_remote(message: Remote) -> bytes:
    # Text that was spilled to a scratch file is loaded by `str`.
    return orjson.dumps(message, default=lambda value: tuple(value) if isinstance(value, tuple) else str(value))
