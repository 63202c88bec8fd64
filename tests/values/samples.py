"""Values that plain JSON changes, a seeded maker of more, and a comparison that shares no code with the codecs."""

import dataclasses
import math
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntFlag, StrEnum
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    SecretBytes,
    SecretStr,
    computed_field,
)

T = TypeVar("T")
NAIVE = datetime.fromisoformat("2030-01-02")
PARIS = ZoneInfo("Europe/Paris")


@dataclass
class Approved:
    reference: str


@dataclass
class Declined:
    reference: str


@dataclass(frozen=True, slots=True)
class Box:
    content: Any


@dataclass
class Doubled:
    size: int
    label: str = field(init=False)

    def __post_init__(self):
        self.size *= 2
        self.label = f"{self.size} cm"


class Payment(BaseModel):
    cents: int


class CardPayment(Payment):
    last_digits: str


class Account(BaseModel):
    user_id: int = Field(0, serialization_alias="userId")
    team: str = Field("", alias="teamName")
    city: str = Field("", validation_alias=AliasPath("address", "city"))


class Quota(BaseModel):
    limit: float | None = None


class Price(BaseModel):
    model_config = ConfigDict(extra="forbid")
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]

    @computed_field
    def text(self) -> str:
        return f"{self.cents} cents"


class Login(BaseModel):
    user: str
    password: str = Field("", exclude=True)
    _token: str = PrivateAttr("")

    def with_token(self, token):
        self._token = token
        return self


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    content: Any = None


class Listing(BaseModel, Generic[T]):
    items: list[T]


class Prices(RootModel[list[Decimal]]):
    pass


class Site(BaseModel):
    url: HttpUrl


class Point(NamedTuple):
    x: Any
    y: Any = 0


class Colour(Enum):
    RED = 1
    MIXED = (1, 2)


class State(StrEnum):
    UP = "up"


class Right(IntFlag):
    READ = 1
    WRITE = 2


class Serial(str):
    pass


# Each with its annotation. None of them holds a secret.
OPEN = [
    (Approved | Declined, Declined("r1")),
    (list[Approved | Declined], [Declined("r1"), Approved("r2")]),
    (Payment, CardPayment(cents=5, last_digits="4242")),
    (Account, Account(user_id=7, teamName="ops", address={"city": "Lyon"})),
    (Quota, Quota(limit=math.inf)),
    (Quota, Quota()),
    (Quota, Quota(limit=0.5)),
    (Approved | Declined, Approved("r2")),
    (Price, Price(cents=3)),
    (Doubled, Doubled(4)),
    (Open, Open(content=(1, b"2"), more=Decimal("1.0"))),
    (Listing[Payment], Listing[Payment](items=[CardPayment(cents=1, last_digits="1")])),
    (Prices, Prices([Decimal("1.10")])),
    (Site, Site(url="https://example.com/a")),
    (Point, Point(1, (2,))),
    (float, -math.inf),
    (float, math.nan),
    (int, 2**80),
    (bytes, b"\xff\x00"),
    (bytes, b"hello"),
    (str, "caf\udce9"),
    (str | datetime, "2030-01-01T00:00:00Z"),
    (str | datetime, datetime(2030, 1, 1, tzinfo=UTC)),
    (datetime, datetime(2030, 3, 30, 9, tzinfo=PARIS)),
    (datetime, datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=PARIS)),
    (datetime, datetime(2030, 3, 31, 2, 30, tzinfo=PARIS)),
    (Decimal, Decimal("1.000000000000000001")),
    (dict[str, Any], {"price": Decimal("1.10"), "tags": {"a"}, "pair": (1, 2)}),
    (dict, {17: "up", "17": "down", None: 1, (1, 2): 2}),
    (dict, {"$types": {"value": "decimal"}, "value": "1"}),
    (dict[int, Colour], {1: Colour.MIXED}),
]
SECRET = "hunter2"
CONCEALED = [
    (SecretStr, SecretStr(SECRET)),
    (SecretBytes, SecretBytes(SECRET.encode())),
    (dict[int, list[SecretStr]], {1: [SecretStr(SECRET)]}),
    (Login, Login(user="ann", password=SECRET)),
    (Login, Login(user="ann").with_token(SECRET)),
]

HASHABLE = [
    *(None, True, False, 0, 1, -7, 2**70, 0.1, -0.0, 1e22, math.inf, "", "1", "null", "é☃", "\ud800", b"", b"\x80"),
    *(Decimal("1.10"), Decimal("1E+3"), Fraction(1, 3), 1 - 2j, UUID(int=7), Path("a/b"), Serial("s-1")),
    *(date(2030, 1, 2), time(9, 30), time(9, tzinfo=PARIS), timedelta(days=-400, microseconds=1)),
    *(NAIVE, datetime(2030, 7, 1, tzinfo=PARIS), datetime(1, 1, 2, tzinfo=timezone(timedelta(hours=5)))),
    *(IPv4Address("192.0.2.1"), IPv6Network("2001:db8::/32"), Colour.RED, State.UP, Right.READ | Right.WRITE),
]


def random_value(rng, depth=4):
    if not depth or rng.random() < 0.2:
        return rng.choice([*HASHABLE, bytearray(b"\xfe"), rng.random(), *(value for _, value in OPEN + CONCEALED)])
    members = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys, first = rng.sample(HASHABLE, len(members)), members[0] if members else None
    pairs = list(zip(keys, members, strict=True))
    return rng.choice(
        [
            *(members, tuple(members), deque(members, maxlen=5), set(keys), frozenset(keys), Counter(keys)),
            *(dict(pairs), OrderedDict(pairs), defaultdict(list, pairs), dict(zip("abc", members, strict=False))),
            *(Box(first), Point(first, members), Open(content=first), Open(other=members)),
        ]
    )


def picture(value):
    """Equal only for values of the same types and contents."""
    if isinstance(value, BaseModel):
        parts = [value.__dict__, value.model_extra, value.__pydantic_private__, value.model_fields_set]
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, each.name) for each in dataclasses.fields(value)]
    elif isinstance(value, SecretStr | SecretBytes):
        parts = [value.get_secret_value()]
    elif isinstance(value, dict):
        parts = [*value.items(), repr(getattr(value, "default_factory", None))]
    elif isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, map(picture, value)))
    elif isinstance(value, list | tuple | deque):
        parts = [*value, getattr(value, "maxlen", None)]
    elif isinstance(value, datetime | time):
        return type(value), value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    else:
        return type(value), repr(value)
    return type(value), [picture(part) for part in parts]
