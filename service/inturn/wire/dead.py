"""A dead letter is the message as it was published, with what went wrong in its headers."""

from collections.abc import Mapping
from typing import Any

REASON = "x-inturn-reason"
TRACEBACK = "x-inturn-traceback"
ID = "x-inturn-id"
JOB = "x-inturn-job"
AT = "x-inturn-at"
# The JSON of the paths in its arguments that the job's annotations call secret.
SECRETS = "x-inturn-secrets"
# A submission that carries the next generation runs a failed job again, from STEPS if it has them.
GENERATION = "x-inturn-generation"
STEPS = "x-inturn-steps"
# The broker sets it, over any that was there, on a message that it dead-letters itself.
FIRST_EXCHANGE = "x-first-death-exchange"


def retry_headers(dead_letter: Mapping[str, Any], *, resume: bool) -> dict[str, Any]:
    headers = {GENERATION: int(dead_letter.get(GENERATION, 0)) + 1}
    return headers | {STEPS: dead_letter[STEPS]} if resume else headers


def is_vouched_for(headers: Mapping[str, Any]) -> bool:
    """Whether a worker ran or sent it. Otherwise a publisher may have chosen its body, and even all of its headers."""
    return headers[FIRST_EXCHANGE] == "" if FIRST_EXCHANGE in headers else JOB in headers
