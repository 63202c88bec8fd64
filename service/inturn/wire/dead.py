"""A dead letter is the message as it was published, with what went wrong in its headers."""

from collections.abc import Mapping
from typing import Any

REASON = "x-inturn-reason"
TRACEBACK = "x-inturn-traceback"
ID = "x-inturn-id"
JOB = "x-inturn-job"
AT = "x-inturn-at"
# A submission that carries the next generation runs a failed job again, from STEPS if it has them.
GENERATION = "x-inturn-generation"
STEPS = "x-inturn-steps"


def retry_headers(dead_letter: Mapping[str, Any], *, resume: bool) -> dict[str, Any]:
    headers = {GENERATION: int(dead_letter.get(GENERATION, 0)) + 1}
    return headers | {STEPS: dead_letter[STEPS]} if resume else headers
