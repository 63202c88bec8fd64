"""Short digests of a job's values, by which it can be picked out while its body is in the broker."""

import json
from binascii import b2a_base64
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from inturn.wire.submission import Job, arguments_of
from inturn.wire.values.packing import TYPES


def _digest(text: str) -> str:
    return b2a_base64(blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest(), newline=False).decode()


def body_digest(job: Job) -> str:
    return _digest(str(job.body))


def value_digests(tenant: str | None, args: Mapping[str, Any]) -> list[str]:
    """A value counts as its text, since a table gives "2" where Python gives 2."""
    digests = [
        _digest(f"{name}\0{value if type(value) in (str, int) else json.dumps(value, sort_keys=True)}")
        for name, value in args.items()
        if name != TYPES
    ]
    return [*digests, _digest(tenant)] if tenant else digests


def digests_of(job: Job) -> str:
    return "".join(value_digests(job.tenant, arguments_of(job)))
