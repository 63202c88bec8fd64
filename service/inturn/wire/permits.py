"""Limits, and what runs, lanes and the limiter tell each other about their permits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from hashlib import blake2b
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

from pydantic import AfterValidator, Field

from inturn.wire.envelope import checked_key
from inturn.wire.errors import InvalidRequest
from inturn.wire.masking import hide_urls
from inturn.wire.submission import INTERNAL, Job, arguments_of
from inturn.wire.times import Window

# All limits are in this key's partition, so that several can be granted together.
LIMITER_KEY = f"{INTERNAL}limits"
# With a job's name after it, the limit that its own `concurrency` and `rate` make.
OWN_LIMIT = f"{INTERNAL}job."
# The slots of the permits with which a job begins, and with which it makes another attempt.
JOB_SLOT, AGAIN_SLOT = "job", "again"
# In the reason why a job waits, the keys that hold a limit come after this.
HELD_BY = ", held by "

_MAX_VALUE_CHARS = 200
_NAMES_A_THING = (str, int, float, UUID, IPv4Address, IPv6Address, IPv4Network, IPv6Network)

Number = Annotated[int, Field(ge=0, lt=2**47)]
Key = Annotated[str, AfterValidator(checked_key)]


class Need(NamedTuple):
    """One place under a concurrency, or one attempt under a rate. Stored as a list, in this order."""

    limit: str
    value: str
    most: Annotated[int, Field(ge=1, lt=2**60)]
    period: Number
    """A rate's window in milliseconds, or 0 for a concurrency."""

    @property
    def counter(self) -> str:
        """Needs that have the same are counted together."""
        return f"{'rate' if self.period else 'concurrency'} {self.limit} {self.value}"

    @property
    def title(self) -> str:
        if self.limit.startswith(OWN_LIMIT):
            return f'the {"rate" if self.period else "concurrency"} of "{self.limit.removeprefix(OWN_LIMIT)}"'
        return f'the limit "{self.limit}"' + (f' for "{self.value}"' if self.value else "")


Needs = tuple[Need, ...]


@dataclass(frozen=True, slots=True)
class Limit:
    """What `app.limit` returns."""

    name: str
    concurrency: int | None = None
    rate: Window | None = None
    by: str | None = None
    order: int = -1
    """Its place among the app's limits. A job's own comes before them all."""

    def needs(self, value: str) -> Needs:
        place = (Need(self.name, value, self.concurrency, 0),) if self.concurrency else ()
        return (*place, Need(self.name, value, self.rate.most, self.rate.millis)) if self.rate else place


def needs_of(limits: Iterable[Limit], key: str, arguments: Mapping[str, Any]) -> Needs:
    """A limit whose argument is None does not apply."""
    needs: Needs = ()
    for limit in limits:
        value = "" if limit.by is None else key if limit.by == "key" else value_at(limit.by, arguments)
        if value is not None:
            needs += limit.needs(value)
    return needs


def needs_of_job(limits: Sequence[Limit], defaults: Mapping[str, Any], key: str, job: Job) -> Needs:
    reads_arguments = any(limit.by not in (None, "key") for limit in limits)
    return needs_of(limits, key, {**defaults, **arguments_of(job)} if reads_arguments else {})


def value_at(path: str, arguments: Any) -> str | None:
    """`path` is an argument's name, perhaps with its fields after it: "device.rack"."""
    found = arguments
    for name in path.split("."):
        if found is None:
            return None
        try:
            found = found[name] if isinstance(found, Mapping) else getattr(found, name)
        except (KeyError, AttributeError):
            raise InvalidRequest(f'There is no "{path}" in the arguments. Give it, if only as null.', "args") from None
    return value_as_text(found, f'"{path}"')


def value_as_text(value: object, what: str) -> str | None:
    """The same for a value and for its JSON, so that jobs and steps count together."""
    if isinstance(value, Enum):
        value = value.value
    if value is None:
        return None
    if not isinstance(value, _NAMES_A_THING):
        raise InvalidRequest(f"{what} must be text or a number, not {type(value).__name__}.", "args")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    data = text.encode(errors="backslashreplace")
    # Status shows it. The digest keeps apart the values that then look alike.
    shown = hide_urls(whole := data.decode())
    if len(text) > _MAX_VALUE_CHARS or shown != whole:
        return f"{shown[: _MAX_VALUE_CHARS - 20]}~{blake2b(data, digest_size=8).hexdigest()}"
    return whole


def rates_in(needs: Iterable[Need]) -> Needs:
    return tuple(need for need in needs if need.period)


def write_needs(needs: Needs) -> list[tuple[Any, ...]]:
    return [(need.limit, need.value, need.most, need.period) for need in needs]


def read_need(fields: Sequence[Any]) -> Need:
    limit, value, most, period = fields
    return Need(limit=limit, value=value, most=most, period=period)


class Ask(NamedTuple):
    """For one permit, which meets all its needs or none. Stored as a list, in this order."""

    token: str
    key: Key
    job_id: str
    job: str
    tenant: str | None
    rank: Annotated[int, Field(ge=0, le=3)]
    needs: Needs


def write_ask(ask: Ask) -> tuple[Any, ...]:
    return ask.token, ask.key, ask.job_id, ask.job, ask.tenant, ask.rank, write_needs(ask.needs)


def read_ask(fields: Sequence[Any]) -> Ask:
    token, key, job_id, job, tenant, rank, needs = fields
    return Ask(token, key, job_id, job, tenant, rank, tuple(map(read_need, needs)))


class Holder(NamedTuple):
    """Who has a permit. Stored as a list, in this order."""

    token: str
    key: Key
    job_id: str
    turn: Number
    """How often it has been passed from a job that ended to the next."""


@dataclass(slots=True)
class PermitChange:
    """From a run to its lane. A slot is the call that the permit is for."""

    action: Literal["ask", "spend", "release", "await", "slow"]
    slot: str = ""
    signal: str = ""
    needs: Needs = ()
    lasting: bool = False
    """It is kept from run to run."""
    millis: Number = 0


@dataclass(slots=True)
class Asks:
    """From lanes to the limiter. Its parts take effect in this order."""

    slowed: list[tuple[Need, Number]] = field(default_factory=list)
    held: list[Ask] = field(default_factory=list)
    """Permits that a limiter of format 1 had granted."""
    recalled: list[str] = field(default_factory=list)
    """The job names whose limiter of format 1 has none besides those."""
    asks: list[Ask] = field(default_factory=list)
    passed: list[Holder] = field(default_factory=list)
    spent: list[str] = field(default_factory=list)
    """The tokens of permits whose attempts have begun."""
    released: list[str] = field(default_factory=list)
    unwanted: list[Holder] = field(default_factory=list)
    op: Literal["asks"] = "asks"


@dataclass(slots=True)
class Grants:
    holders: list[Holder]
    wanted_by: Annotated[int, Field(ge=0, le=3)] | None = None
    """The rank of one that waits for these permits, if that is better than their holders'."""
    op: Literal["grants"] = "grants"


@dataclass(slots=True)
class Recall:
    """From the limiter to the partition in which format 1 kept a job name's permits."""

    job: str
    op: Literal["recall"] = "recall"


@dataclass(slots=True)
class Explain:
    """A status on its way to a client, for the limiter to replace `reason` with who stands in the way."""

    view: str
    reason: str
    needs: Needs
    queue: Key
    correlation_id: Annotated[str, Field(max_length=255)] | None
    op: Literal["explain"] = "explain"


def waiting_for(needs: Needs) -> str:
    return "waiting for a permit: " + " and ".join(dict.fromkeys(need.title for need in needs))
